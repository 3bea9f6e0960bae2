//! Calls that run side by side.

use std::{collections::VecDeque, future::pending};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Aborted, LocalBoxFuture, abortable},
    stream::FuturesUnordered,
};

/// Calls whose answers have not been taken yet. They make progress only while one of the async methods is awaited.
pub struct Calls<'a, T> {
    running: FuturesUnordered<LocalBoxFuture<'a, T>>,
    ended: VecDeque<T>,
}

impl<'a, T> Calls<'a, T> {
    pub fn new() -> Self {
        Self { running: FuturesUnordered::new(), ended: VecDeque::new() }
    }

    pub fn push(&mut self, call: LocalBoxFuture<'a, T>) {
        self.running.push(call);
    }

    pub fn len(&self) -> usize {
        self.running.len() + self.ended.len()
    }

    /// Takes the next answer. Never returns while there is no call.
    pub async fn next(&mut self) -> T {
        match self.ended.pop_front() {
            Some(answer) => answer,
            None => self.next_to_end().await,
        }
    }

    /// Runs the calls until it is dropped, and keeps their answers for later.
    pub async fn run<Never>(&mut self) -> Never {
        loop {
            let answer = self.next_to_end().await;
            self.ended.push_back(answer);
        }
    }

    async fn next_to_end(&mut self) -> T {
        let Some(answer) = self.running.next().await else { return pending().await };
        answer
    }
}

/// Like [`Calls`], for calls that may cease to be wanted.
pub struct CancellableCalls<'a, T>(Calls<'a, (AbortHandle, Result<T, Aborted>)>);

/// Cancels its call when it is dropped.
pub struct CancelOnDrop(AbortHandle);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<'a, T: 'a> CancellableCalls<'a, T> {
    pub fn new() -> Self {
        Self(Calls::new())
    }

    pub fn push(&mut self, call: impl Future<Output = T> + 'a) -> CancelOnDrop {
        let (call, abort) = abortable(call);
        let guard = CancelOnDrop(abort.clone());
        self.0.push(call.map(|answer| (abort, answer)).boxed_local());
        guard
    }

    /// Takes the next answer that is still wanted. A call may be cancelled after it has ended.
    pub async fn next(&mut self) -> T {
        loop {
            if let (abort, Ok(answer)) = self.0.next().await
                && !abort.is_aborted()
            {
                return answer;
            }
        }
    }

    /// See [`Calls::run`].
    pub async fn run<Never>(&mut self) -> Never {
        self.0.run().await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn calls_that_end_while_nobody_takes_answers_keep_them() {
        let sent = Cell::new(0);
        let mut calls = Calls::new();
        (0..2).for_each(|_| calls.push(async { sent.replace(sent.get() + 1) }.boxed_local()));
        assert_eq!(calls.run::<()>().now_or_never(), None);
        assert_eq!((sent.get(), calls.len()), (2, 2));
        assert_eq!([(); 3].map(|()| calls.next().now_or_never()), [Some(0), Some(1), None]);
    }

    #[test]
    fn a_cancelled_call_gives_no_answer_even_if_it_had_ended() {
        let mut calls = CancellableCalls::new();
        let [before, after, _wanted] = ["before", "after", "wanted"].map(|name| calls.push(async move { name }));
        drop(before);
        assert_eq!(calls.run::<()>().now_or_never(), None);
        drop(after);
        assert_eq!([(); 2].map(|()| calls.next().now_or_never()), [Some("wanted"), None]);
    }
}
