//! The items about whole groups. The function's own share a prefix, so that a pass reads them with one call.

use muster_planner::{
    Backlog, GroupName, GroupRecord, Records, RollOrder, timing::ROLL_ORDER_LIFETIME, workload::GroupShapes,
};
use muster_reconciler::ports::{Result, Store};

use super::{
    Table,
    item::{self, Item, Stored, Unreadable},
    warn_skipped,
    write::Condition,
};

pub(super) const PREFIX: &str = "capacity#";

impl Stored for GroupRecord {
    const PREFIX: &str = "capacity#group#";

    fn name(&self) -> String {
        self.group.to_string()
    }
}

impl Stored for GroupShapes {
    const PREFIX: &str = "capacity#shapes#";

    fn name(&self) -> String {
        self.group.to_string()
    }
}

impl Stored for Backlog {
    const PREFIX: &str = "capacity#backlog";
}

impl Stored for RollOrder {
    const PREFIX: &str = "roll#";

    fn name(&self) -> String {
        self.group.to_string()
    }
}

/// Adds those of the items that are about groups. Shapes and the backlog can be found out again, so one that cannot be
/// read counts as absent, and the next write replaces it.
pub(super) fn add_to(
    records: &mut Records,
    items: &[Item],
    decode: impl Fn(Item) -> std::result::Result<GroupRecord, Unreadable>,
) {
    for found in items {
        if let Some(name) = item::name::<GroupRecord>(found) {
            match decode(found.clone()) {
                Ok(record) => drop(records.groups.insert(name.into(), record)),
                Err(why) => drop(records.unreadable_groups.insert(name.into(), why.with_fix())),
            }
        } else if let Some(name) = item::name::<GroupShapes>(found) {
            records.shapes.extend(item::decode(found.clone()).ok().map(|shapes| (name.into(), shapes)));
        } else if item::name::<Backlog>(found).is_some() {
            records.backlog = item::decode(found.clone()).unwrap_or_default();
        }
    }
}

impl Table {
    pub(super) async fn read_roll_orders(&self) -> Result<Vec<RollOrder>> {
        let readable = |(name, order): (String, std::result::Result<RollOrder, Unreadable>)| {
            order.inspect_err(|why| warn_skipped::<RollOrder>(&name, why)).ok()
        };
        Ok(self.list(item::decode).await?.into_iter().filter_map(readable).collect())
    }

    /// What Muster is doing to one group, if anything is stored.
    pub async fn group_record(&self, group: &GroupName) -> Result<Option<GroupRecord>> {
        self.decode(self.get_item(&format!("{}{group}", GroupRecord::PREFIX)).await?)
    }

    /// Starts or cancels a group's roll. The next pass takes the order up.
    pub async fn order_roll(&self, order: &RollOrder) -> Result<()> {
        let expires_at = item::number((order.at + ROLL_ORDER_LIFETIME).as_second());
        let mut item = self.encode(order)?;
        item.insert("expires_at".to_owned(), expires_at);
        drop(self.put(item, Condition::Always).await?);
        self.bump().await
    }
}
