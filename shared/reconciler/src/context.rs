//! What the parts of one invocation share.

use std::{
    cell::{Cell, RefCell},
    hash::{DefaultHasher, Hash, Hasher},
    pin::pin,
};

use futures::future::{Either, select};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Fault, Observed, Settings,
    timing::{MAX_BACKOFF, MIN_BACKOFF},
};

use crate::{
    heart::Heart,
    ports::{call::Result, set::PortSet},
};

pub struct Context<'a> {
    pub ports: PortSet<'a>,
    pub settings: Settings,
    pub id: &'a str,
    /// Never borrowed across an await.
    pub observed: RefCell<Observed>,
    pub heart: Heart,
    /// Whether the schedule began this pass, and that is yet to be reported.
    pub owes_tick: Cell<bool>,
    jitter: RefCell<fastrand::Rng>,
}

impl<'a> Context<'a> {
    pub fn new(ports: PortSet<'a>, settings: Settings, id: &'a str) -> Self {
        // Seeded by the id, jitter differs between invocations and yet a simulation repeats.
        let mut seed = DefaultHasher::new();
        id.hash(&mut seed);
        let jitter = RefCell::new(fastrand::Rng::with_seed(seed.finish()));
        Self {
            ports,
            settings,
            id,
            observed: RefCell::default(),
            heart: Heart::default(),
            owes_tick: Cell::new(false),
            jitter,
        }
    }

    pub fn now(&self) -> Timestamp {
        self.ports.clock.now()
    }

    pub async fn sleep(&self, duration: SignedDuration) {
        self.ports.clock.sleep(duration).await;
    }

    pub async fn sleep_until(&self, time: Timestamp) {
        self.sleep(time.duration_since(self.now())).await;
    }

    /// The result of `work`, unless `time` comes first.
    pub async fn until<T>(&self, time: Timestamp, work: impl Future<Output = T>) -> Option<T> {
        let time_up = async {
            self.sleep_until(time).await;
            None
        };
        first(time_up, async { Some(work.await) }).await
    }

    /// How long to wait after so many tries in a row.
    pub fn backoff(&self, tries: u32) -> SignedDuration {
        let most = (MIN_BACKOFF * (1 << tries.min(16))).min(MAX_BACKOFF).as_millis() as i64;
        SignedDuration::from_millis(self.jitter.borrow_mut().i64(most / 2..=most))
    }

    /// Tries until it works. Callers bound it in time, and `failed` hears of each fault on the way.
    pub async fn persist<T>(&self, attempt: impl AsyncFn() -> Result<T>, failed: impl Fn(Fault)) -> T {
        let mut tries = 0;
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(fault) => failed(fault),
            }
            self.sleep(self.backoff(tries)).await;
            tries += 1;
        }
    }
}

/// Whichever ends first, `a` if both have. The other is dropped.
pub async fn first<T>(a: impl Future<Output = T>, b: impl Future<Output = T>) -> T {
    match select(pin!(a), pin!(b)).await {
        Either::Left((value, _)) | Either::Right((value, _)) => value,
    }
}
