//! A layer over the store that records requests, and makes them fail or wait.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use fastrand::Rng;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use wakelog_store::Store;

#[derive(Clone, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// One request in this many fails, before or after it has taken effect.
    Flaky(u32, Rng),
    /// All requests fail once this many changes have been made.
    KilledAfter(u32),
    /// After this many changes, the next one waits for [`Control::thaw`].
    FrozenAfter(u32),
    /// Writes fail if their path has this in it.
    Refuses(&'static str),
}

#[derive(Default)]
pub struct Control {
    pub fault: Mutex<Fault>,
    pub frozen: Notify,
    pub thaw: Notify,
    requests: Mutex<Vec<(&'static str, String)>>,
}

#[derive(Clone)]
struct Layer(Arc<dyn ObjectStore>, Arc<Control>);

pub fn layered(store: Store) -> (Store, Arc<Control>) {
    let control = Arc::new(Control::default());
    (store.layered(|inner| Arc::new(Layer(inner, control.clone()))), control)
}

impl Control {
    /// The verb and path of each request since the last call.
    pub fn take_requests(&self) -> Vec<(&'static str, String)> {
        std::mem::take(&mut self.requests.lock())
    }

    async fn run<T>(
        &self,
        verb: &'static str,
        path: &Path,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.requests.lock().push((verb, path.to_string()));
        let changes = u32::from(!["get", "list"].contains(&verb));
        let (mut fails_before, mut fails_after, mut waits) = (false, false, false);
        {
            let fault = &mut *self.fault.lock();
            match fault {
                Fault::None => {}
                Fault::Flaky(one_in, rng) => {
                    let luck = rng.u32(..2 * *one_in);
                    (fails_before, fails_after) = (luck == 0, luck == 1);
                }
                Fault::KilledAfter(0) => fails_before = true,
                Fault::FrozenAfter(0) if changes > 0 => (waits, *fault) = (true, Fault::None),
                Fault::KilledAfter(left) | Fault::FrozenAfter(left) => *left -= changes,
                Fault::Refuses(part) => fails_before = verb == "put" && path.as_ref().contains(*part),
            }
        }
        if waits {
            self.frozen.notify_one();
            self.thaw.notified().await;
        }
        let failure = || object_store::Error::Generic { store: "test", source: "a planted fault".into() };
        if fails_before {
            return Err(failure());
        }
        let outcome = request.await;
        if fails_after { Err(failure()) } else { outcome }
    }
}

#[async_trait]
impl ObjectStore for Layer {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.1.run("put", path, self.0.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.1.run("put", path, self.0.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.1.run("get", path, self.0.get_opts(path, options)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let layer = self.clone();
        let delete = move |path: Path| {
            let Layer(inner, control) = layer.clone();
            async move { control.run("delete", &path, inner.delete(&path)).await.map(|()| path.clone()) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.1.run("list", &prefix.cloned().unwrap_or_default(), self.0.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.1.run("copy", to, self.0.copy_opts(from, to, options)).await
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
