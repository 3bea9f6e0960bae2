//! The DynamoDB table: members, pools, notices, breakers, the lease and the counter.

mod item;
mod operator;
mod pools;
mod write;

use async_trait::async_trait;
use aws_sdk_dynamodb::types::AttributeValue;
use jiff::{SignedDuration, Timestamp};
use muster_planner::{Breaker, Change, Fault, FaultKind, InstanceId, Member, Notice, Pool, Pools, Records, Service};
use muster_reconciler::ports::{Lease, Result, Store, Written};

use self::{
    item::{Item, Pause, Stored, StoredLease, Unreadable, Wake},
    write::{Condition, Outcome, Verb, Write},
};
use crate::{Aws, call::Call, lists::all_pages};

/// Longer than any hook can wait, so that only a notice that nobody will ever consume expires.
const NOTICE_LIFETIME: SignedDuration = SignedDuration::from_hours(3 * 24);

/// One cluster's items in a table.
pub struct Table {
    aws: Aws,
    name: String,
    cluster: String,
}

impl Table {
    /// The items of `cluster` in the table called `name`.
    pub fn new(aws: &Aws, name: &str, cluster: &str) -> Self {
        Self { aws: aws.clone(), name: name.to_owned(), cluster: cluster.to_owned() }
    }

    fn call(&self, action: &'static str) -> Call {
        Call::new(Service::Table, action).on(format_args!("table {}", self.name))
    }

    fn key(&self, sort_key: &str) -> Item {
        item::key(&self.cluster, sort_key)
    }

    fn unusable(&self, sort_key: &str, why: impl std::fmt::Display) -> Fault {
        Fault::new(Service::Table, FaultKind::Invalid, format_args!("{sort_key} in table {}: {why}", self.name))
    }

    fn encode(&self, value: &impl Stored) -> Result<Item> {
        item::encode(&self.cluster, value).map_err(|why| self.unusable(&value.sort_key(), why))
    }

    fn decode<T: Stored>(&self, found: Option<Item>) -> Result<Option<T>> {
        let Some(item) = found else { return Ok(None) };
        let sort_key = item::sort_key(&item).to_owned();
        item::decode(item).map(Some).map_err(|why| self.unusable(&sort_key, why))
    }

    /// The end of a write that only the stored item's schema could refuse.
    fn insist(&self, sort_key: &str, outcome: Outcome) -> Result<()> {
        let Outcome::Refused { found, .. } = outcome else { return Ok(()) };
        Err(match found.and_then(|item| item::check_schema(&item).err()) {
            Some(why) => self.unusable(sort_key, why),
            None => self.unusable(sort_key, "the item has a schema that this release may not overwrite"),
        })
    }

    async fn get<T: Stored>(&self, name: &str) -> Result<Option<T>> {
        let key = self.key(&format!("{}{name}", T::PREFIX));
        let request = self.aws.dynamodb().get_item().table_name(&self.name).set_key(Some(key)).consistent_read(true);
        self.decode(request.send().await.map_err(|error| self.call("GetItem").failed(error))?.item)
    }

    /// Every item of one type, by name. One that cannot be read spoils only itself.
    async fn list<T: Stored>(&self) -> Result<Vec<(String, std::result::Result<T, Unreadable>)>> {
        let call = self.call("Query");
        let request = self.aws.dynamodb().query().table_name(&self.name).consistent_read(true);
        let request = request
            .key_condition_expression("pk = :cluster AND begins_with(sk, :prefix)")
            .expression_attribute_values(":cluster", AttributeValue::S(self.cluster.clone()))
            .expression_attribute_values(":prefix", AttributeValue::S(T::PREFIX.to_owned()));
        let named = |item: Item| {
            let name = item::sort_key(&item).strip_prefix(T::PREFIX).unwrap_or_default().to_owned();
            (name, item::decode(item))
        };
        all_pages(&call, async |start| {
            let page = request.clone().set_exclusive_start_key(start).send().await;
            let page = page.map_err(|error| call.failed(error))?;
            let next = page.last_evaluated_key.filter(|key| !key.is_empty());
            Ok((page.items.into_iter().flatten().map(named).collect(), next))
        })
        .await
    }

    /// The readable items of a type whose others have nowhere to be reported but the log.
    async fn list_readable<T: Stored>(&self) -> Result<Vec<T>> {
        let items = self.list().await?.into_iter();
        Ok(items.filter_map(|(name, value)| value.inspect_err(|why| warn_skipped::<T>(&name, why)).ok()).collect())
    }

    fn check(&self, sort_key: &str, condition: Condition<'static>) -> Write<'static> {
        Write { verb: Verb::Check, item: self.key(sort_key), condition }
    }

    fn write(&self, change: &Change) -> Result<Write<'static>> {
        let (verb, item) = match change {
            Change::Member(member) => (Verb::Put, self.encode(member.as_ref())?),
            Change::Breaker(breaker) => (Verb::Put, self.encode(breaker)?),
            Change::Consume(notice) => (Verb::Delete, self.key(&notice.sort_key())),
        };
        Ok(Write { verb, item, condition: Condition::NotNewer })
    }
}

fn warn_skipped<T: Stored>(name: &str, why: &dyn std::fmt::Display) {
    tracing::warn!(item = format!("{}{name}", T::PREFIX), reason = %why, "skipped an item of the table");
}

#[async_trait(?Send)]
impl Store for Table {
    async fn add_notice(&self, notice: &Notice) -> Result<()> {
        let mut item = self.encode(notice)?;
        item.insert("expires_at".to_owned(), item::number(Timestamp::now().as_second() + NOTICE_LIFETIME.as_secs()));
        self.insist(&notice.sort_key(), self.put(item, Condition::NotNewer).await?)
    }

    async fn notices(&self) -> Result<Vec<Notice>> {
        self.list_readable().await
    }

    async fn bump(&self) -> Result<()> {
        self.insist(Wake::PREFIX, self.increment(self.key(Wake::PREFIX), "counter").await?)
    }

    async fn counter(&self) -> Result<u64> {
        Ok(self.get::<Wake>("").await?.unwrap_or_default().counter)
    }

    async fn paused(&self) -> Result<Option<Timestamp>> {
        Ok(self.get::<Pause>("").await?.map(|pause| pause.since))
    }

    async fn lease(&self) -> Result<Lease> {
        Ok(self.get::<StoredLease>("").await?.unwrap_or_default().into())
    }

    async fn put_lease(&self, epoch: u64, lease: &Lease, counter: Option<u64>) -> Result<Written> {
        let (item, condition) = (self.encode(&StoredLease::from(lease.clone()))?, Condition::Equals("epoch", epoch));
        let outcome = match counter {
            None => self.put(item, condition).await?,
            Some(counter) => {
                let unmoved = self.check(Wake::PREFIX, Condition::Equals("counter", counter));
                self.transact(&[Write { verb: Verb::Put, item, condition }, unmoved]).await?
            }
        };
        match outcome {
            Outcome::Applied => Ok(Written::Yes),
            Outcome::Refused { part: 0, found } => match self.decode::<StoredLease>(found)? {
                // An earlier try was applied and its answer lost, so this one met our own write.
                Some(stored) if stored.epoch == lease.epoch && stored.holder == lease.holder => Ok(Written::Yes),
                _ => Ok(Written::LeaseLost),
            },
            Outcome::Refused { found, .. } => self.decode::<Wake>(found).map(|_| Written::CounterMoved),
        }
    }

    async fn member(&self, instance: &InstanceId) -> Result<Option<Member>> {
        self.get(instance.as_str()).await
    }

    async fn records(&self) -> Result<Records> {
        let (members, breakers) = futures::try_join!(self.list::<Member>(), self.list_readable::<Breaker>())?;
        let breakers = breakers.into_iter().map(|breaker| (breaker.group.clone(), breaker)).collect();
        let mut records = Records { breakers, ..Records::default() };
        for (name, member) in members {
            match (name.parse::<InstanceId>(), member) {
                (Ok(instance), Ok(member)) => drop(records.members.insert(instance, member)),
                (Ok(instance), Err(why)) => drop(records.unreadable.insert(instance, why.to_string())),
                (Err(why), _) => warn_skipped::<Member>(&name, &why),
            }
        }
        Ok(records)
    }

    async fn pools(&self) -> Result<Pools> {
        let pools = self.list::<Pool>().await?.into_iter();
        Ok(pools.map(|(name, pool)| (name.into(), pool.map_err(|why| why.to_string()))).collect())
    }

    async fn commit(&self, epoch: u64, changes: &[Change]) -> Result<Written> {
        let lease = self.check(StoredLease::PREFIX, Condition::Equals("epoch", epoch));
        let writes = changes.iter().map(|change| self.write(change)).collect::<Result<Vec<_>>>()?;
        for writes in write::transactions(&writes) {
            match self.transact(std::iter::once(&lease).chain(writes)).await? {
                Outcome::Applied => {}
                Outcome::Refused { part: 0, found } => {
                    return self.decode::<StoredLease>(found).map(|_| Written::LeaseLost);
                }
                refused @ Outcome::Refused { part, .. } => {
                    let sort_key = writes.get(part - 1).map_or("an item", |write| item::sort_key(&write.item));
                    self.insist(sort_key, refused)?;
                }
            }
        }
        Ok(Written::Yes)
    }
}
