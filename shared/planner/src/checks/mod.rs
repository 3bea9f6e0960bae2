//! What several stages need to know. Nothing here asks for an effect.

pub mod barrier;
pub mod capacity;
pub mod clearance;
pub mod conditions;
pub mod deadlines;
pub mod founding;
pub mod health;
pub mod lifecycle;
pub mod policy;
pub mod presence;
pub mod quorum;
pub mod scale_ins;
pub mod surge;
pub mod tasks;
pub mod zones;
