//! How much of each promise was really checked.

use std::{collections::BTreeMap, fmt};

/// The promises that the simulation can see. The others are tested in the sandbox.
const PROMISES: [u8; 11] = [1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 14];
/// A promise has to be checked at least once in this many seeds.
const SEEDS_PER_CHECK: u64 = 10;

macro_rules! excuses {
    ($($variant:ident = $name:literal,)*) => {
        /// A case in which the checker gives no verdict, because no controller could have known or acted in time.
        /// `docs/testing.md` explains each.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Excuse {$(
            #[doc = $name]
            $variant,
        )*}

        impl Excuse {
            /// Every excuse.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for Excuse {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {$(Self::$variant => $name,)*})
            }
        }
    };
}

excuses! {
    NewNode = "new node",
    LateCall = "late call",
    NextHook = "next hook",
    StaleListing = "stale listing",
    RecentReturn = "recent return",
    NameOnly = "name only",
    SilentNode = "silent node",
    NewServer = "new server",
    HiddenServer = "hidden server",
    CordonRefused = "cordon refused",
    OutOfTime = "out of time",
    EventAstray = "event astray",
    WarningHindered = "warning hindered",
    NoChance = "no chance",
    ConsulUnreachable = "Consul unreachable",
    Suspended = "suspended",
    RecentChange = "recent change",
    RoomUnknown = "room unknown",
    Unjudged = "unjudged",
}

/// How often a check was waived, and how often it would otherwise have failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Waived {
    all: u64,
    failing: u64,
}

/// How often each promise was checked, and how often excused.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Coverage {
    checked: BTreeMap<u8, u64>,
    excused: BTreeMap<(u8, Excuse), Waived>,
}

impl Coverage {
    pub(super) fn count(&mut self, promise: u8, excuse: Option<Excuse>, is_broken: bool) {
        match excuse {
            None => *self.checked.entry(promise).or_default() += 1,
            Some(excuse) => {
                let waived = self.excused.entry((promise, excuse)).or_default();
                waived.all += 1;
                waived.failing += u64::from(is_broken);
            }
        }
    }

    /// Adds another run's counts.
    pub fn add(&mut self, other: &Self) {
        for (promise, count) in &other.checked {
            *self.checked.entry(*promise).or_default() += count;
        }
        for (key, theirs) in &other.excused {
            let own = self.excused.entry(*key).or_default();
            (own.all, own.failing) = (own.all + theirs.all, own.failing + theirs.failing);
        }
    }

    /// The promises that a run of `seeds` seeds checked too seldom, or excused more often than it checked.
    pub fn hardly_checked(&self, seeds: u64) -> Vec<u8> {
        let is_undertested = |promise: &u8| {
            let checked = self.checked(*promise);
            checked * SEEDS_PER_CHECK < seeds || checked < self.excuses(*promise).map(|(_, waived)| waived.all).sum()
        };
        PROMISES.into_iter().filter(is_undertested).collect()
    }

    fn checked(&self, promise: u8) -> u64 {
        self.checked.get(&promise).copied().unwrap_or_default()
    }

    fn excuses(&self, promise: u8) -> impl Iterator<Item = (Excuse, Waived)> {
        self.excused.iter().filter(move |((own, _), _)| *own == promise).map(|((_, excuse), waived)| (*excuse, *waived))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "promise   checked   excused   why (and how many of those would have failed)")?;
        for promise in PROMISES {
            let total: u64 = self.excuses(promise).map(|(_, waived)| waived.all).sum();
            let why =
                self.excuses(promise).map(|(excuse, Waived { all, failing })| format!("{excuse} {all} ({failing})"));
            writeln!(f, "{promise:>7} {:>9} {total:>9}   {}", self.checked(promise), Vec::from_iter(why).join(", "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promise_that_is_seldom_checked_or_mostly_excused_is_named() {
        let mut coverage = Coverage::default();
        for promise in PROMISES {
            (0..if promise == 3 { 9 } else { 10 }).for_each(|_| coverage.count(promise, None, false));
        }
        (0..11).for_each(|_| coverage.count(7, Some(Excuse::LateCall), false));
        assert_eq!(coverage.hardly_checked(100), [3, 7]);
    }

    #[test]
    fn the_manual_lists_every_excuse() {
        let manual = include_str!("../../../../docs/testing.md");
        for excuse in Excuse::ALL {
            assert!(manual.contains(&format!("\n| {excuse} |")), "docs/testing.md lacks a row for {excuse}");
        }
    }
}
