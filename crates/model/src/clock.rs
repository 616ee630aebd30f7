use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Microseconds since 1970-01-01 UTC.
pub type Micros = i64;

/// The time of day. It is passed in so that a test can run a week of retention in a moment.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Micros + Send + Sync>);

impl Clock {
    pub fn system() -> Self {
        Self::new(|| chrono::Utc::now().timestamp_micros())
    }

    pub fn new(now: impl Fn() -> Micros + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub fn now(&self) -> Micros {
        (self.0)()
    }

    /// Zero for a moment that lies ahead, as one from another machine's clock may.
    pub fn since(&self, moment: Micros) -> Duration {
        Duration::from_micros(self.now().saturating_sub(moment).max(0) as u64)
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Clock")
    }
}
