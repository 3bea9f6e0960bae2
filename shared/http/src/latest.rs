//! A remembered answer that many callers share.

use std::{cell::RefCell, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

/// How long a caller waits on another's fetch, which may never be polled again, before it makes its own.
const PATIENCE: Duration = Duration::from_secs(10);

/// The latest answer to a question that is costly to ask. Callers who want a newer one share a single fetch.
#[derive(Debug)]
pub struct Latest<T> {
    /// With the time at which its fetch began.
    answer: RefCell<Option<(Instant, T)>>,
    turn: Mutex<()>,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self { answer: RefCell::new(None), turn: Mutex::new(()) }
    }
}

impl<T: Clone> Latest<T> {
    /// The answer at hand, however old.
    pub fn peek(&self) -> Option<T> {
        self.answer_if(|_, _| true)
    }

    /// An answer whose fetch began after this call did.
    pub async fn fresh(&self, fetch: impl Future<Output = T>) -> T {
        let asked = Instant::now();
        self.get(|began, _| began > asked, fetch).await
    }

    /// The answer at hand if it `will_do`, given when its fetch began; otherwise a new one.
    pub async fn get(&self, will_do: impl Fn(Instant, &T) -> bool, fetch: impl Future<Output = T>) -> T {
        if let Some(answer) = self.answer_if(&will_do) {
            return answer;
        }
        let asked = Instant::now();
        let _turn = timeout(PATIENCE, self.turn.lock()).await;
        if let Some(answer) = self.answer_if(|began, answer| began > asked || will_do(began, answer)) {
            return answer;
        }
        let began = Instant::now();
        let answer = fetch.await;
        self.answer.replace(Some((began, answer.clone())));
        answer
    }

    fn answer_if(&self, will_do: impl Fn(Instant, &T) -> bool) -> Option<T> {
        let answer = self.answer.borrow();
        answer.as_ref().filter(|(began, answer)| will_do(*began, answer)).map(|(_, answer)| answer.clone())
    }
}
