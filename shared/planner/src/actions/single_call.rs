//! Calls that change a group's size. Auto Scaling takes neither a condition nor a token with them, so each is recorded
//! before it is sent, and the record says until when it may arrive.

use crate::{
    Effect, FaultKind, InFlight, Outcome, Sent,
    pass::Pass,
    timing::{FUNCTION_TIMEOUT, MAX_LAG},
};

/// Whether the wait after the last try at the effect is over.
pub fn is_due(pass: &Pass<'_>, effect: &Effect) -> bool {
    pass.last_attempt(effect).is_none_or(|attempt| pass.has_reached(attempt.retry))
}

/// Sends the effect. The caller stores `calls`.
pub fn send(pass: &mut Pass<'_>, calls: &mut InFlight, effect: Effect) {
    calls.sent = Some(Sent { epoch: pass.observed.epoch, at: pass.now });
    pass.perform_now(effect);
}

/// Brings the record up to date, and returns the call's outcome if that has just become known.
pub fn settle<'p>(pass: &'p Pass<'_>, calls: &mut InFlight, effect: &Effect) -> Option<&'p Outcome> {
    let (observed, sent) = (pass.observed, calls.sent?);
    if sent.epoch != observed.epoch {
        // This holder dropped its own calls when it moved the epoch on. Another may still send its calls.
        let is_own = (observed.first_epoch..observed.epoch).contains(&sent.epoch);
        let last_sent = if is_own { pass.now } else { sent.at + FUNCTION_TIMEOUT };
        *calls = InFlight { sent: None, until: calls.until.max(Some(last_sent + MAX_LAG)) };
        return None;
    }
    if observed.running.contains(&effect.target()) {
        return None;
    }
    calls.sent = None;
    // With no attempt, the call got no turn at Auto Scaling, and was never sent.
    let attempt = pass.last_attempt(effect).filter(|attempt| attempt.ended >= sent.at)?;
    calls.until = calls.until.max(match &attempt.outcome {
        Outcome::Done => Some(attempt.ended),
        Outcome::Failed(fault) if fault.kind == FaultKind::Unavailable => Some(attempt.ended + MAX_LAG),
        // The client repeats this call by itself, so a refusal may follow a try that was applied.
        Outcome::Failed(_) | Outcome::Declined if matches!(effect, Effect::Replace(_)) => Some(attempt.ended),
        Outcome::Failed(_) | Outcome::Declined => None,
    });
    Some(&attempt.outcome)
}

/// Whether no call can still arrive.
pub fn has_landed(pass: &Pass<'_>, calls: InFlight) -> bool {
    calls.has_landed_by(Some(pass.now))
}

/// Whether the groups' listing shows what every call has done.
pub fn is_listed(pass: &Pass<'_>, calls: InFlight) -> bool {
    calls.sent.is_none() && calls.until.is_none_or(|until| pass.listed_at() >= until + MAX_LAG)
}
