//! A faulty disk under a store: `store.layered(|inner| disk.over(inner))`.

use std::fmt;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

type Trap = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Disk(Arc<Mutex<Faults>>);

struct Faults {
    random: fastrand::Rng,
    failing: f64,
    is_full: bool,
    /// Counts down once before and once after each write.
    trap: Option<(u32, Trap)>,
}

struct Layer {
    disk: Disk,
    inner: Arc<dyn ObjectStore>,
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(Faults { random, failing: 0.0, is_full: false, trap: None })))
    }

    pub fn over(&self, inner: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        Arc::new(Layer { disk: self.clone(), inner })
    }

    /// This share of writes fails, and a tenth as many reads. A failed write may have landed, or land later.
    pub fn fail(&self, share: f64) {
        self.faults().failing = share;
    }

    pub fn set_full(&self, is_full: bool) {
        self.faults().is_full = is_full;
    }

    /// Runs `trap` in the writing thread, just before or after a coming write.
    pub fn trap(&self, after: u32, trap: impl FnOnce() + Send + 'static) {
        self.faults().trap = Some((after, Box::new(trap)));
    }

    fn faults(&self) -> std::sync::MutexGuard<'_, Faults> {
        self.0.lock().expect("no holder panics")
    }

    fn pass_trap(&self) {
        let sprung = self.faults().trap.take_if(|(left, _)| {
            *left = left.saturating_sub(1);
            *left == 0
        });
        sprung.into_iter().for_each(|(_, trap)| trap());
    }

    fn strikes(&self, weight: f64) -> bool {
        let mut faults = self.faults();
        faults.random.f64() < faults.failing * weight
    }

    fn read(&self) -> Result<()> {
        if self.strikes(0.1) { Err(error(ErrorKind::TimedOut)) } else { Ok(()) }
    }
}

fn error(kind: ErrorKind) -> object_store::Error {
    object_store::Error::Generic { store: "faulty disk", source: Box::new(std::io::Error::from(kind)) }
}

#[async_trait]
impl ObjectStore for Layer {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.disk.pass_trap();
        if self.disk.faults().is_full {
            return Err(error(ErrorKind::StorageFull));
        }
        if !self.disk.strikes(1.0) {
            let outcome = self.inner.put_opts(path, payload, options).await;
            self.disk.pass_trap();
            return outcome;
        }
        let (inner, path, fate) = (self.inner.clone(), path.clone(), self.disk.faults().random.u64(..60));
        let write = async move { drop(inner.put_opts(&path, payload, options).await) };
        match fate {
            ..20 => {}
            20..40 => write.await,
            _ => drop(tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(fate - 40)).await;
                write.await;
            })),
        }
        Err(error(ErrorKind::TimedOut))
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.disk.read()?;
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.disk.read()?;
        self.inner.get_ranges(path, ranges).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let disk = self.disk.clone();
        let paths = paths.map(move |path| {
            disk.pass_trap();
            disk.read().and(path)
        });
        self.inner.delete_stream(paths.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.disk.read()?;
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a faulty {}", self.inner)
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
