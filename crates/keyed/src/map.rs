use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::Key;

/// Growing a table needs room for it twice over. With shards, that is a small part of the whole.
const SHARDS: usize = 16;

/// A map that compares whole keys, so that a hash collision never finds the wrong row. It makes no
/// allocation for a single key.
pub struct KeyMap<V> {
    hasher: DefaultHashBuilder,
    shards: Box<[Shard<V>; SHARDS]>,
}

struct Shard<V> {
    numbers: HashTable<(i64, V)>,
    spans: HashTable<(Span, V)>,
    /// Holds the keys of `spans`, and `garbage` bytes of removed ones.
    arena: Vec<u8>,
    garbage: usize,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    len: u32,
}

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            shards: Box::new(std::array::from_fn(|_| Shard::new())),
        }
    }
}

impl<V> KeyMap<V> {
    /// Makes room for about this many keys of the same kind as `like`.
    pub fn reserve(&mut self, more: usize, like: Key<'_>) {
        let hasher = &self.hasher;
        for Shard { numbers, spans, arena, .. } in self.shards.iter_mut() {
            match like {
                Key::Number(_) => numbers.reserve(more / SHARDS, |(number, _)| hasher.hash_one(number)),
                Key::Bytes(_) => spans.reserve(more / SHARDS, |(span, _)| hasher.hash_one(span.of(arena))),
            }
        }
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.numbers.len() + shard.spans.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, key: Key<'_>) -> Option<&V> {
        let (hash, shard) = self.locate(key);
        let Shard { numbers, spans, arena, .. } = &self.shards[shard];
        match key {
            Key::Number(key) => numbers.find(hash, |(number, _)| *number == key).map(|(_, value)| value),
            Key::Bytes(key) => spans.find(hash, |(span, _)| span.of(arena) == key).map(|(_, value)| value),
        }
    }

    pub fn contains(&self, key: Key<'_>) -> bool {
        self.get(key).is_some()
    }

    /// Returns the value that it replaces.
    #[inline]
    pub fn insert(&mut self, key: Key<'_>, value: V) -> Option<V> {
        let mut value = Some(value);
        let held = self.get_or_insert_with(key, || value.take().expect("called at most once"));
        value.map(|value| std::mem::replace(held, value))
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, key: Key<'_>, value: impl FnOnce() -> V) -> &mut V {
        let (hash, shard) = self.locate(key);
        let (hasher, Shard { numbers, spans, arena, .. }) = (&self.hasher, &mut self.shards[shard]);
        match key {
            Key::Number(key) => {
                let rehash = |(number, _): &(i64, V)| hasher.hash_one(number);
                make_room(numbers, rehash);
                let entry = numbers.entry(hash, |(number, _)| *number == key, rehash);
                &mut entry.or_insert_with(|| (key, value())).into_mut().1
            }
            Key::Bytes(key) => {
                let rehash = |(span, _): &(Span, V)| hasher.hash_one(span.of(arena));
                make_room(spans, rehash);
                match spans.entry(hash, |(span, _)| span.of(arena) == key, rehash) {
                    Entry::Occupied(entry) => &mut entry.into_mut().1,
                    Entry::Vacant(entry) => &mut entry.insert((Span::push(arena, key), value())).into_mut().1,
                }
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, key: Key<'_>) -> Option<V> {
        let (hash, shard) = self.locate(key);
        let shard = &mut self.shards[shard];
        match key {
            Key::Number(key) => {
                Some(shard.numbers.find_entry(hash, |(number, _)| *number == key).ok()?.remove().0.1)
            }
            Key::Bytes(key) => {
                let entry = shard.spans.find_entry(hash, |(span, _)| span.of(&shard.arena) == key).ok()?;
                let ((_, value), _) = entry.remove();
                shard.garbage += key.len();
                if shard.garbage > shard.arena.len() / 2 + shard.spans.capacity() {
                    shard.compact();
                }
                Some(value)
            }
        }
    }

    /// In no particular order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.shards.iter().flat_map(|shard| {
            shard.numbers.iter().map(|(_, value)| value).chain(shard.spans.iter().map(|(_, value)| value))
        })
    }

    /// The memory that it has taken.
    pub(crate) fn bytes(&self) -> usize {
        let of = |shard: &Shard<V>| {
            shard.numbers.allocation_size() + shard.spans.allocation_size() + shard.arena.capacity()
        };
        self.shards.iter().map(of).sum()
    }

    /// Frees its memory. Fingerprints stay as they were.
    pub(crate) fn clear(&mut self) {
        self.shards.fill_with(Shard::new);
    }

    /// Part of a key's hash. Its highest bits are the shard's number.
    #[inline]
    pub(crate) fn fingerprint(&self, key: Key<'_>) -> u32 {
        (self.locate(key).0 >> (16 + SHARDS.ilog2())) as u32
    }

    /// Sorts one shard at a time, to take little more memory.
    pub(crate) fn by_fingerprint(&self) -> impl Iterator<Item = (u32, Key<'_>, &V)> {
        self.shards.iter().flat_map(|Shard { numbers, spans, arena, .. }| {
            let numbers = numbers.iter().map(|(number, value)| (Key::Number(*number), value));
            let all = numbers.chain(spans.iter().map(|(span, value)| (Key::Bytes(span.of(arena)), value)));
            let mut all: Vec<_> = all.map(|(key, value)| (self.fingerprint(key), key, value)).collect();
            all.sort_unstable_by_key(|(print, ..)| *print);
            all
        })
    }

    #[inline]
    fn locate(&self, key: Key<'_>) -> (u64, usize) {
        let hash = match key {
            Key::Number(number) => self.hasher.hash_one(number),
            Key::Bytes(bytes) => self.hasher.hash_one(bytes),
        };
        // A table uses the lowest bits and the highest seven.
        (hash, (hash >> 48) as usize % SHARDS)
    }
}

/// Removed keys use a table up too. Left to itself it would then double, although it holds no more than before.
#[inline]
fn make_room<T>(table: &mut HashTable<T>, hash: impl Fn(&T) -> u64) {
    if table.len() == table.capacity() {
        let roomier = HashTable::with_capacity(table.len() + table.len() / 16 + 1);
        for entry in std::mem::replace(table, roomier) {
            table.insert_unique(hash(&entry), entry, &hash);
        }
    }
}

impl<V> Shard<V> {
    fn new() -> Self {
        Self { numbers: HashTable::new(), spans: HashTable::new(), arena: Vec::new(), garbage: 0 }
    }

    fn compact(&mut self) {
        let mut arena = Vec::with_capacity(self.arena.len() - self.garbage);
        for (span, _) in self.spans.iter_mut() {
            *span = Span::push(&mut arena, span.of(&self.arena));
        }
        (self.arena, self.garbage) = (arena, 0);
    }
}

impl Span {
    fn push(arena: &mut Vec<u8>, key: &[u8]) -> Self {
        arena.extend_from_slice(key);
        let end = u32::try_from(arena.len()).expect("a table's keys take less than 64 GiB of memory");
        Self { start: end - key.len() as u32, len: key.len() as u32 }
    }

    fn of(self, arena: &[u8]) -> &[u8] {
        &arena[self.start as usize..][..self.len as usize]
    }
}
