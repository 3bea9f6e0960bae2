//! What several stages need to know. Nothing here asks for an effect.

pub mod deadlines;
pub mod founding;
pub mod health;
pub mod policy;
pub mod presence;
pub mod quorum;
pub mod tasks;
