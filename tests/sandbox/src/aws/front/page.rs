//! Paging that a caller cannot get away with ignoring.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::wire::Refusal;

/// AWS may return a short page while more remain. The front always does, on the first.
const FIRST_PAGE: usize = 2;

/// Cuts one page from `items`, and gives the token of the next if more remain.
///
/// A token holds the last key rather than an offset, so an item that goes between two pages hides no other.
pub fn page<T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> String,
    size: usize,
    token: Option<&str>,
) -> Result<(Vec<T>, Option<String>), Refusal> {
    let after = token.map(|token| last_key(token).ok_or_else(|| Refusal::new("InvalidNextToken", "Invalid token")));
    let after = after.transpose()?;
    let mut items: Vec<_> = items.into_iter().filter(|item| Some(key(item)) > after).collect();
    items.sort_by_key(&key);
    let size = if after.is_none() { size.min(FIRST_PAGE) } else { size };
    let has_more = items.len() > size;
    items.truncate(size);
    let next = items.last().filter(|_| has_more).map(|last| STANDARD.encode(format!("after {}", key(last))));
    Ok((items, next))
}

fn last_key(token: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(token).ok()?).ok()?.strip_prefix("after ").map(String::from)
}
