//! The macro behind every enum of reasons.

/// Declares an enum whose variants are documented by, and print as, one sentence each.
macro_rules! sentences {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $(($data:ty))? = $sentence:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
        #[serde(tag = "code", content = "detail", rename_all = "snake_case")]
        pub enum $name {$(
            #[doc = $sentence]
            #[error($sentence)]
            $variant $(($data))?,
        )*
            /// What a later release has stored. It is kept as it is, so that going back to this one loses no record.
            #[error("a later release of Muster says {0}")]
            #[serde(untagged)]
            Later(serde_json::Value),
        }
    };
}
