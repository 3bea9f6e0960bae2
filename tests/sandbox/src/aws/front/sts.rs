//! STS, which says who the caller is.

use super::wire::{Refusal, leaf, node};
use crate::aws::ACCOUNT;

pub fn answer(action: &str, caller: &str) -> Result<String, Refusal> {
    if action != "GetCallerIdentity" {
        return Err(Refusal::unknown_action());
    }
    let identity = [leaf("Arn", format!("arn:aws:iam::{ACCOUNT}:user/{caller}")), leaf("Account", ACCOUNT)];
    Ok(node("GetCallerIdentityResponse", [node("GetCallerIdentityResult", identity)]))
}
