//! What Muster does by choice.

pub mod advice;
pub mod live_update;
pub mod shield;
