//! Taking, keeping and letting go of the lease.
//!
//! Its times only decide who works. Safety rests on the epoch, which every commit checks.

use std::cell::Cell;

use jiff::Timestamp;
use muster_planner::timing::{LEASE_DURATION, LEASE_RENEW_INTERVAL};

use crate::{
    context::{Context, first},
    log,
    ports::{
        call::Result,
        store::{Lease, Written},
    },
};

const TRIES_TO_RELIEVE: usize = 3;

/// The lease, in this invocation's hands.
pub struct Tenure {
    epoch: Cell<u64>,
    until: Cell<Timestamp>,
}

/// Why a holder has to stop.
pub enum Interruption {
    /// The lease is free, or another has it.
    Relieved,
    /// A commit failed, and may have been applied, or yet be.
    InDoubt,
    /// The lease could not be renewed in time, so another may have it, and what was observed may be old.
    Lapsed,
}

impl Tenure {
    /// Takes the lease if it is free or lapsed, or in any case to `relieve` its holder.
    pub async fn take(cx: &Context<'_>, relieve: bool) -> Result<Option<Self>> {
        for _ in 0..if relieve { TRIES_TO_RELIEVE } else { 1 } {
            let stored = cx.ports.store.lease().await?;
            if !relieve && stored.holder != cx.id && stored.until > cx.now() {
                break;
            }
            let lease = Lease { epoch: stored.epoch + 1, holder: cx.id.to_owned(), until: cx.now() + LEASE_DURATION };
            if cx.ports.store.put_lease(stored.epoch, &lease, None).await? == Written::Yes {
                return Ok(Some(Self { epoch: Cell::new(lease.epoch), until: Cell::new(lease.until) }));
            }
        }
        Ok(None)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.get()
    }

    /// Moves to a new epoch, so that a commit still on its way cannot land on top of later ones. Says whether the
    /// lease was still ours.
    pub async fn fence(&self, cx: &Context<'_>) -> Result<bool> {
        self.extend(cx, self.epoch() + 1).await
    }

    async fn extend(&self, cx: &Context<'_>, epoch: u64) -> Result<bool> {
        let lease = Lease { epoch, holder: cx.id.to_owned(), until: cx.now() + LEASE_DURATION };
        let renewed = cx.ports.store.put_lease(self.epoch(), &lease, None).await? == Written::Yes;
        if renewed {
            self.epoch.set(epoch);
            self.until.set(lease.until);
        }
        Ok(renewed)
    }

    /// Renews the lease for as long as that works.
    pub async fn keep(&self, cx: &Context<'_>) -> Interruption {
        let lapse = async {
            while cx.now() < self.until.get() {
                cx.sleep_until(self.until.get()).await;
            }
            Interruption::Lapsed
        };
        let renewals = async {
            loop {
                cx.sleep(LEASE_RENEW_INTERVAL).await;
                if !cx.persist(|| self.extend(cx, self.epoch()), |fault| log::fault(&fault)).await {
                    return Interruption::Relieved;
                }
            }
        };
        // After a freeze the lapse must be noticed before a late renewal can hide it.
        first(lapse, renewals).await
    }

    /// Frees the lease, on condition that the counter has not moved if one is given. The epoch rises, so that a
    /// renewal still on its way cannot make the lease look held.
    pub async fn let_go(&self, cx: &Context<'_>, counter: Option<u64>) -> Result<Written> {
        let free = Lease { epoch: self.epoch() + 1, holder: cx.id.to_owned(), until: Timestamp::UNIX_EPOCH };
        cx.ports.store.put_lease(self.epoch(), &free, counter).await
    }
}
