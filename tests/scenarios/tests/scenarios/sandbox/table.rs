//! The lease rests on atomic conditions, which not every DynamoDB emulator has.

use anyhow::Result;
use futures::future::try_join_all;
use muster_sandbox::{Aws, CLUSTER, TABLE};
use serde_json::{Value, json};

use super::caller::dynamodb;

const ROUNDS: usize = 20;
const RIVALS: usize = 12;

/// Moves the counter on from `seen`, provided that nobody else has.
fn advance_from(seen: usize) -> Value {
    json!({
        "TableName": TABLE,
        "Key": { "pk": { "S": CLUSTER }, "sk": { "S": "counter" } },
        "UpdateExpression": "ADD n :one",
        "ConditionExpression": "n = :seen",
        "ExpressionAttributeValues": { ":one": { "N": "1" }, ":seen": { "N": seen.to_string() } },
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn of_rival_writes_and_transactions_exactly_one_wins_and_the_losers_leave_no_trace() -> Result<()> {
    let aws = Aws::start().await?;
    aws.table().put("counter", &json!({ "n": 0 }))?;

    let mut transactions_won = 0;
    for round in 0..ROUNDS {
        let is_transaction = |rival: usize| (round + rival).is_multiple_of(2);
        let attempt = async |rival| {
            if !is_transaction(rival) {
                return dynamodb(&aws, "UpdateItem", advance_from(round)).await;
            }
            let trace = json!({ "TableName": TABLE, "Item": { "pk": { "S": CLUSTER }, "sk": { "S": format!("{round}#{rival}") } } });
            let items = json!([{ "Put": trace }, { "Update": advance_from(round) }]);
            dynamodb(&aws, "TransactWriteItems", json!({ "TransactItems": items })).await
        };
        let replies = try_join_all((0..RIVALS).map(attempt)).await?;
        let winners: Vec<_> = (0..RIVALS).filter(|&rival| replies[rival]["__type"].is_null()).collect();
        assert_eq!(winners.len(), 1, "{replies:#?}");
        transactions_won += usize::from(is_transaction(winners[0]));
    }

    assert_eq!(aws.table().get::<Value>("counter")?.map(|item| item["n"].clone()), Some(json!(ROUNDS)));
    assert_eq!(aws.table().items()?.len(), 1 + transactions_won);
    Ok(())
}
