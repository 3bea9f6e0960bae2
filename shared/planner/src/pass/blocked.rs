//! How a step says that it cannot go on.

use crate::Wait;

/// Why a step cannot go on in this plan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blocked {
    /// A read or an effect is under way. That passes too soon to be worth storing, so the record keeps its reason.
    Briefly,
    /// A reason to store in the record, where the operator sees it.
    On(Wait),
}

impl From<Wait> for Blocked {
    fn from(wait: Wait) -> Self {
        Self::On(wait)
    }
}

/// The result of a step, or of a part of one. So `?` means "and not before that is done".
pub type Step<T = ()> = Result<T, Blocked>;
