//! Lists that take more than one call: a page after another, or chunks side by side.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use muster_planner::InstanceId;
use muster_reconciler::ports::Result;

use crate::call::Call;

/// Far more than any real list has, so only a server that never stops reaches it.
const MAX_PAGES: usize = 1000;

/// How many calls of one kind are in flight at most. Rate limits are shared with the whole account.
pub(crate) const SIDE_BY_SIDE: usize = 4;

/// Reads every page. `page` takes where to start, and returns its items and where the next page starts.
/// A page may be short or empty while more remain.
pub(crate) async fn all_pages<T, Start>(
    call: &Call,
    page: impl AsyncFn(Option<Start>) -> Result<(Vec<T>, Option<Start>)>,
) -> Result<Vec<T>> {
    let (mut all, mut start) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let (items, next) = page(start).await?;
        all.extend(items);
        if next.is_none() {
            return Ok(all);
        }
        start = next;
    }
    Err(call.invalid(format_args!("the list has not ended after {MAX_PAGES} pages")))
}

/// An empty token would ask for the first page again.
pub(crate) fn next_token(token: Option<String>) -> Option<String> {
    token.filter(|token| !token.is_empty())
}

/// The distinct instances, `size` at a time.
pub(crate) fn chunks(instances: &[InstanceId], size: usize) -> Vec<Vec<InstanceId>> {
    let distinct = Vec::from_iter(BTreeSet::from_iter(instances.iter().cloned()));
    distinct.chunks(size).map(<[_]>::to_vec).collect()
}

/// Asks about the instances, `size` at a time. With none there is no call, since an empty filter matches all.
pub(crate) async fn in_chunks<T>(
    instances: &[InstanceId],
    size: usize,
    read: impl AsyncFn(Vec<String>) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    stream::iter(chunks(instances, size)).map(|chunk| read(as_text(&chunk))).buffered(SIDE_BY_SIDE).try_concat().await
}

pub(crate) fn as_text(instances: &[InstanceId]) -> Vec<String> {
    instances.iter().map(ToString::to_string).collect()
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use muster_planner::{FaultKind, Service};

    use super::*;

    #[test]
    fn a_list_that_never_ends_is_a_fault() {
        let call = Call::new(Service::Ec2, "DescribeInstances");
        let fault = block_on(all_pages(&call, async |_| Ok((vec![1], Some("more"))))).unwrap_err();
        assert_eq!(fault.kind, FaultKind::Invalid);
    }
}
