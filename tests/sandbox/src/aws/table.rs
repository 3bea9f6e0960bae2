//! Muster's table, read and written behind the front: no outage or throttle touches a test's own view.

use anyhow::{Context, Result};
use dynoxide::Database;
use muster_planner::{InstanceId, Member, Pool};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json, to_value};

use super::{CLUSTER, TABLE};

/// The table named [`TABLE`].
#[derive(Clone)]
pub struct Table(pub(super) Database);

impl Table {
    pub(super) fn create() -> Result<Self> {
        let database = Database::memory()?;
        database.create_table(from_value(json!({
            "TableName": TABLE,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{ "AttributeName": "pk", "KeyType": "HASH" }, { "AttributeName": "sk", "KeyType": "RANGE" }],
            "AttributeDefinitions": [
                { "AttributeName": "pk", "AttributeType": "S" },
                { "AttributeName": "sk", "AttributeType": "S" },
            ],
        }))?)?;
        Ok(Self(database))
    }

    /// Every item of every cluster, as plain JSON.
    pub fn items(&self) -> Result<Vec<Value>> {
        let (mut items, mut request) = (Vec::new(), json!({ "TableName": TABLE }));
        loop {
            let mut page = to_value(self.0.scan(from_value(request.clone())?)?)?;
            for item in from_value::<Vec<serde_dynamo::Item>>(page["Items"].take())? {
                items.push(serde_dynamo::from_item(item)?);
            }
            match page["LastEvaluatedKey"].take() {
                Value::Null => return Ok(items),
                key => request["ExclusiveStartKey"] = key,
            }
        }
    }

    /// The cluster's item with this sort key, such as `lease`.
    pub fn get<T: DeserializeOwned>(&self, sk: &str) -> Result<Option<T>> {
        let request = json!({ "TableName": TABLE, "Key": { "pk": { "S": CLUSTER }, "sk": { "S": sk } } });
        let item: Option<serde_dynamo::Item> =
            from_value(to_value(self.0.get_item(from_value(request)?)?)?["Item"].take())?;
        item.map(serde_dynamo::from_item).transpose().with_context(|| format!("reading {sk}"))
    }

    /// Stores an item of the cluster. Its `schema` is 1 unless `fields` says otherwise.
    pub fn put(&self, sk: &str, fields: &impl Serialize) -> Result<()> {
        let mut item: serde_dynamo::Item = serde_dynamo::to_item(json!({ "pk": CLUSTER, "sk": sk, "schema": 1 }))?;
        item.extend(serde_dynamo::to_item::<_, serde_dynamo::Item>(fields)?.into_inner());
        self.0.put_item(from_value(json!({ "TableName": TABLE, "Item": item }))?)?;
        Ok(())
    }

    /// Stores a pool's settings.
    pub fn put_pool(&self, pool: &Pool) -> Result<()> {
        self.put(&format!("pool#{}", pool.name), pool)
    }

    /// An instance's record, if it has one.
    pub fn member(&self, instance: &InstanceId) -> Result<Option<Member>> {
        self.get(&format!("member#{instance}"))
    }

    /// Every record of the cluster, by instance id.
    pub fn members(&self) -> Result<Vec<Member>> {
        let is_member =
            |item: &Value| item["pk"] == CLUSTER && item["sk"].as_str().is_some_and(|sk| sk.starts_with("member#"));
        Ok(self.items()?.into_iter().filter(is_member).map(from_value).collect::<Result<_, _>>()?)
    }
}
