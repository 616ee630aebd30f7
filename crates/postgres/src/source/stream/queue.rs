//! A channel that is bounded in bytes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use wakelog_model::{Error, Result};

/// Holds an item's share of the queue until it is dropped.
pub type Share = Option<OwnedSemaphorePermit>;

pub struct Sender<T> {
    items: mpsc::UnboundedSender<Result<(T, Share)>>,
    room: Arc<Semaphore>,
    capacity: usize,
}

pub struct Receiver<T>(mpsc::UnboundedReceiver<Result<(T, Share)>>);

pub fn queue<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (items, receiver) = mpsc::unbounded_channel();
    (Sender { items, room: Arc::new(Semaphore::new(capacity)), capacity }, Receiver(receiver))
}

impl<T> Sender<T> {
    /// Returns only once there is room again, so that an item that fills the queue alone is not
    /// followed into memory by another.
    pub async fn send(&self, item: T, bytes: usize) {
        let share = self.room.clone().acquire_many_owned(bytes.clamp(1, self.capacity) as u32).await;
        let _ = self.items.send(Ok((item, share.ok())));
        drop(self.room.acquire().await);
    }

    pub fn fail(&self, error: Error) {
        let _ = self.items.send(Err(error));
    }
}

impl<T> Receiver<T> {
    /// Cancel safe.
    pub async fn receive(&mut self) -> Result<(T, Share)> {
        self.0
            .recv()
            .await
            .unwrap_or_else(|| Err(Error::retry("session_over", "the stream from PostgreSQL has ended")))
    }
}
