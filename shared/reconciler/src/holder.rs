//! The holder's loop: observe, plan, commit, act.

use std::{future::pending, pin::pin};

use futures::{FutureExt, join, select_biased};
use jiff::Timestamp;
use muster_planner::{
    Change, Facts, Metric, Notice, Observed, Plan, Records, gauges, measurements, plan,
    timing::{COUNTER_POLL, MAX_HOLDER_SLEEP, MAX_IDLE_HOLD, SLOW_PLAN},
};

use crate::{
    actor::Actor,
    context::{Context, first},
    lease::{Interruption, Tenure},
    log,
    observer::Observer,
    ports::{call::Result, store::Written},
};

/// Reconciles until there is nothing to stay for, or another has the lease.
pub async fn hold(cx: &Context<'_>, tenure: &Tenure) {
    cx.heart.cover_cluster();
    let first_epoch = tenure.epoch();
    for setbacks in 0.. {
        cx.observed.borrow_mut().epoch = tenure.epoch();
        cx.observed.borrow_mut().first_epoch = first_epoch;
        // The lease comes first, so that nothing runs on old knowledge once it has lapsed.
        match first(tenure.keep(cx), Holder::new(cx, tenure).run()).await {
            Interruption::Relieved => return,
            Interruption::InDoubt => cx.sleep(cx.backoff(setbacks).min(MAX_HOLDER_SLEEP)).await,
            Interruption::Lapsed => {}
        }
        if !cx.persist(|| tenure.fence(cx), |fault| log::fault(&fault)).await {
            return;
        }
        cx.observed.replace(Observed::default());
    }
}

/// What others have stored, and the value that the counter had before it was read.
struct Inbox {
    counter: u64,
    notices: Vec<Notice>,
    paused: Option<Timestamp>,
}

struct Holder<'a> {
    cx: &'a Context<'a>,
    tenure: &'a Tenure,
    observer: Observer<'a>,
    actor: Actor<'a>,
    last_needed: Timestamp,
}

impl<'a> Holder<'a> {
    fn new(cx: &'a Context<'a>, tenure: &'a Tenure) -> Self {
        Self { cx, tenure, observer: Observer::new(cx), actor: Actor::new(cx), last_needed: cx.now() }
    }

    async fn run(mut self) -> Interruption {
        let (cx, mut failures) = (self.cx, 0);
        loop {
            match self.reconcile().await {
                Ok(interruption) => return interruption,
                Err(fault) => log::fault(&fault),
            }
            cx.sleep(cx.backoff(failures)).await;
            failures += 1;
        }
    }

    async fn reconcile(&mut self) -> Result<Interruption> {
        let cx = self.cx;
        let (records, inbox) = join!(cx.ports.store.records(), read_inbox(cx));
        let (mut records, mut inbox) = (records?, inbox?);
        log::unreadable(&records);
        let mut figures = gauges(&records, &inbox.notices, cx.now());
        figures.extend(cx.owes_tick.take().then_some((Metric::ScheduledPasses, 1.0)));
        cx.ports.metrics.record(&figures);
        records.members.values().for_each(|member| cx.heart.follow(member));

        let mut news = pin!(await_news(cx, inbox.counter).fuse());
        loop {
            records.paused = inbox.paused;
            let began = cx.now();
            let mut plan = self.plan(&records, &inbox);
            let planning = cx.now().duration_since(began);
            if !plan.changes.is_empty() {
                match cx.ports.store.commit(self.tenure.epoch(), &plan.changes).await.inspect_err(log::fault) {
                    Ok(Written::Yes) => self.apply(std::mem::take(&mut plan.changes), &mut records, &mut inbox),
                    Ok(Written::LeaseLost | Written::CounterMoved) => return Ok(Interruption::Relieved),
                    Err(_) => return Ok(Interruption::InDoubt),
                }
            }
            self.actor.start(std::mem::take(&mut plan.effects));
            let reading = self.observer.pursue(&plan);

            if !self.is_needed(&plan, reading.outstanding) {
                match self.tenure.let_go(cx, Some(inbox.counter)).await? {
                    Written::Yes | Written::LeaseLost => return Ok(Interruption::Relieved),
                    Written::CounterMoved => inbox = read_inbox(cx).await?,
                }
                self.last_needed = cx.now();
                news.set(await_news(cx, inbox.counter).fuse());
                continue;
            }

            let alarm = async {
                match plan.wake.into_iter().chain(reading.next_start).min() {
                    Some(time) => cx.sleep_until(time).await,
                    None => pending().await,
                }
            };
            select_biased! {
                fresh = news => {
                    inbox = fresh;
                    news.set(await_news(cx, inbox.counter).fuse());
                }
                () = self.actor.next().fuse() => {}
                () = self.observer.next().fuse() => {}
                () = alarm.fuse() => {}
            }
            // One plan serves all that has come in meanwhile.
            if planning > SLOW_PLAN {
                cx.until(began + (planning * 4).min(MAX_HOLDER_SLEEP), self.take_answers()).await;
            }
            while self.actor.next().now_or_never().is_some() {}
            while self.observer.next().now_or_never().is_some() {}
        }
    }

    /// Never ends.
    async fn take_answers(&mut self) {
        loop {
            first(self.actor.next(), self.observer.next()).await;
        }
    }

    fn plan(&self, records: &Records, inbox: &Inbox) -> Plan {
        let Context { observed, settings, .. } = self.cx;
        plan(Facts {
            records,
            notices: &inbox.notices,
            observed: &observed.borrow(),
            settings: *settings,
            now: self.cx.now(),
        })
    }

    /// Brings the holder's copy of the table up to date with a commit. Only what is stored is logged.
    fn apply(&self, changes: Vec<Change>, records: &mut Records, inbox: &mut Inbox) {
        for change in changes {
            match change {
                Change::Member(member) => {
                    let before = records.members.get(&member.instance);
                    log::member(before, &member);
                    self.cx.ports.metrics.record(&measurements(before, &member));
                    self.cx.heart.follow(&member);
                    records.members.insert(member.instance.clone(), *member);
                }
                Change::Breaker(breaker) => {
                    log::breaker(records.breakers.get(&breaker.group), &breaker);
                    records.breakers.insert(breaker.group.clone(), breaker);
                }
                Change::Consume(notice) => inbox.notices.retain(|other| *other != notice),
            }
        }
    }

    fn is_needed(&mut self, plan: &Plan, reading: bool) -> bool {
        let now = self.cx.now();
        if plan.holding {
            self.last_needed = now;
        }
        plan.holding || self.actor.is_busy() || (reading && now < self.last_needed + MAX_IDLE_HOLD)
    }
}

async fn read_inbox(cx: &Context<'_>) -> Result<Inbox> {
    // An event is stored before it is counted, so this order misses none.
    read_inbox_at(cx, cx.ports.store.counter().await?).await
}

async fn read_inbox_at(cx: &Context<'_>, counter: u64) -> Result<Inbox> {
    let (notices, paused) = join!(cx.ports.store.notices(), cx.ports.store.paused());
    Ok(Inbox { counter, notices: notices?, paused: paused? })
}

async fn await_news(cx: &Context<'_>, seen: u64) -> Inbox {
    let look = async || match cx.ports.store.counter().await? {
        counter if counter == seen => Ok(None),
        counter => read_inbox_at(cx, counter).await.map(Some),
    };
    loop {
        cx.sleep(COUNTER_POLL).await;
        if let Some(inbox) = cx.persist(look, |fault| log::fault(&fault)).await {
            return inbox;
        }
    }
}
