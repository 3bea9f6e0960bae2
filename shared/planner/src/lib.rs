//! Muster's model, and the pure function that makes every decision.

mod model;

pub use model::*;
