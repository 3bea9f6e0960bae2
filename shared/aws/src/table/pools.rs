//! Writing pools' settings. Each has an owner, so that one stack cannot change or remove another's.

use aws_sdk_dynamodb::types::AttributeValue;
use muster_planner::{Pool, PoolName};
use muster_reconciler::ports::Result;

use super::{
    Table,
    item::{self, MAX_ITEM_BYTES, MAX_SORT_KEY_BYTES, Stored},
    write::{Condition, OWNER, Outcome, Verb, Write},
};

/// An owner is a stack's name, of at most 128 characters, and a logical id, of at most 255.
const MAX_OWNER_BYTES: usize = 512;

impl Table {
    /// Stores a pool's settings, unless its script could never be sent or the pool is someone else's.
    pub async fn put_pool(&self, pool: &Pool, owner: &str) -> Result<()> {
        let sort_key = pool.sort_key();
        muster_bootstrap::check(pool).map_err(|why| self.unusable(&sort_key, why))?;
        if owner.len() > MAX_OWNER_BYTES {
            let why =
                format!("its owner's name is over {MAX_OWNER_BYTES} bytes; shorten the stack's name or the logical id");
            return Err(self.unusable(&format!("{sort_key:.100}"), why));
        }
        let mut item = self.encode(pool)?;
        item.insert(OWNER.to_owned(), AttributeValue::S(owner.to_owned()));
        self.check_size(&item, MAX_ITEM_BYTES, "shorten its lists and scripts")?;
        match self.put(item, Condition::OwnedBy(owner)).await? {
            Outcome::Refused { found: Some(found), .. } if item::check_schema(&found).is_ok() => {
                let other = found.get(OWNER).and_then(|other| other.as_s().ok()).map_or("no stack", String::as_str);
                Err(self.unusable(
                    &sort_key,
                    format_args!("it exists, and belongs to {other}; choose another name, or delete it"),
                ))
            }
            outcome => self.insist(&sort_key, outcome),
        }
    }

    /// Removes a pool's settings if they are this owner's.
    pub async fn delete_pool(&self, name: &PoolName, owner: &str) -> Result<()> {
        let item = self.key(&format!("{}{name}", Pool::PREFIX));
        // Such a pool was refused, and the stack that is rolling back must not fail on it again.
        if item::sort_key(&item).len() > MAX_SORT_KEY_BYTES {
            return Ok(());
        }
        self.transact(&[Write { verb: Verb::Delete, item, condition: Condition::OwnedBy(owner) }]).await.map(drop)
    }
}
