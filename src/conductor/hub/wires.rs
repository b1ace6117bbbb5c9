//! What the machines need of connections, and what connections report.

use std::time::Instant;

use super::{FetcherCommand, Hub};
use crate::channel::ToFetcher;
use crate::client::{Locator, Peer};
use crate::commit::Setback;
use crate::conductor::talk::{Answer, Question};
use crate::error::Error;
use crate::ids::{Address, BrokerId};
use crate::limits::SECOND_OPINION;
use crate::wire::Versions;

/// Why a connection has closed.
pub(crate) enum Closure {
    /// It was idle, or the hub no longer wanted it.
    Routine,
    /// It never came up.
    Refused(Error),
    /// With a request in flight.
    Broken(Error),
    /// Trying again cannot help.
    Fatal(Error),
}

impl Hub {
    /// A connection to any other address is closed.
    pub(crate) fn address(&self, peer: Peer) -> Option<&Address> {
        match peer {
            Peer::Seed(index) => self.contacts.seed(index),
            Peer::Broker(id) => self.view().brokers.get(&id).map(|broker| &broker.address),
            Peer::Offsets | Peer::Membership => self.locator.as_ref()?.coordinator(peer).map(|(_, address)| address),
        }
    }

    fn broker(&self, peer: Peer) -> Option<BrokerId> {
        match peer {
            Peer::Seed(_) => None,
            Peer::Broker(id) => Some(id),
            Peer::Offsets | Peer::Membership => self.locator.as_ref()?.coordinator(peer).map(|(id, _)| *id),
        }
    }

    pub(crate) fn take_hangup(&mut self, peer: Peer) -> bool {
        self.hangups.remove(&peer)
    }

    /// Call after every idle connection has been offered a question.
    pub(crate) fn peers_wanted(&mut self, now: Instant) -> Vec<Peer> {
        self.hangups.clear();
        let questions = [Some(self.metadata.deadline()), self.locator.as_ref().and_then(Locator::deadline)];
        let is_needy = questions.into_iter().flatten().any(|due| due <= now);
        let mut peers = self.contacts.scouts(&self.metadata.view, is_needy, now);
        peers.extend(self.member.as_ref().filter(|member| !member.has_left()).map(|_| Peer::Membership));
        peers.extend(self.committer.has_work().then_some(Peer::Offsets));
        peers.extend(self.router.peers());
        peers
    }

    pub(crate) fn poll_question(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Question> {
        let view = &self.metadata.view;
        match peer {
            Peer::Seed(_) | Peer::Broker(_) => (self.router.poll_request(peer).map(Question::Lookup))
                .or_else(|| self.metadata.poll_request(peer, now).map(Question::Metadata))
                .or_else(|| self.locator.as_mut()?.poll_request(peer, now).map(Question::Coordinator)),
            Peer::Membership => self.member.as_mut()?.poll_request(now, view, versions).map(Question::Group),
            Peer::Offsets => {
                let question = self.router.poll_request(peer).map(Question::Lookup).or_else(|| {
                    let identity = self.member.as_ref().map_or(Some(None), |member| member.identity().map(Some))?;
                    self.committer.poll_request(identity, view, now).map(Question::Commit)
                });
                self.coordinator_busy = question.is_some().then_some(now);
                question
            }
        }
    }

    pub(crate) fn handle_connected(&mut self, peer: Peer) {
        self.contacts.handle_connected(peer);
    }

    pub(crate) fn handle_answer(&mut self, peer: Peer, answer: Answer, now: Instant) {
        let mut outcome = Ok(());
        match answer {
            Answer::Metadata(reply) => {
                outcome = self.metadata.handle_reply(peer, reply, now);
                self.is_view_new = true;
                self.report.hurry();
            }
            Answer::Coordinator(reply) => {
                outcome = self.locator.as_mut().map_or(Ok(()), |locator| locator.handle_reply(reply, now));
            }
            Answer::Offsets(reply) => self.router.handle_offsets(peer, reply, now),
            Answer::Epochs(reply) => self.router.handle_epochs(peer, reply, now),
            Answer::Commits(reply) => self.router.handle_commits(reply, now),
            Answer::Commit(reply) => {
                let setbacks = self.committer.handle_reply(&reply, now);
                self.locator.iter_mut().filter(|_| setbacks.is_empty()).for_each(Locator::confirm);
                for setback in setbacks {
                    match (setback, &mut self.member) {
                        (Setback::DoubtCoordinator, _) => self.doubt_coordinator(peer, now),
                        (Setback::Refused(sent, code), Some(member)) => member.handle_commit_refused(now, &sent, code),
                        (Setback::Refused(..), None) => {}
                        (Setback::Fatal(error), _) => outcome = Err(error),
                    }
                }
            }
            Answer::Group(reply) => {
                if let Some(member) = self.member.as_mut().filter(|_| !self.hangups.contains(&peer)) {
                    member.handle_reply(now, reply);
                }
            }
        }
        if let Err(error) = outcome {
            self.fail(error, now);
        }
    }

    pub(crate) fn handle_closed(&mut self, peer: Peer, closure: Closure, now: Instant) {
        let broker = self.broker(peer);
        self.router.handle_closed(peer, now);
        self.metadata.handle_closed(peer, now);
        self.locator.iter_mut().for_each(|locator| locator.handle_closed(peer, now));
        match (peer, &mut self.member) {
            (Peer::Offsets, _) => {
                self.committer.handle_closed(now);
                self.coordinator_busy = None;
            }
            (Peer::Membership, Some(member)) => member.handle_disconnect(now),
            _ => {}
        }
        if let (Closure::Refused(_), Some(broker)) = (&closure, broker) {
            self.commands.push(FetcherCommand { broker, message: ToFetcher::MakeRoom });
        }
        let error = match closure {
            Closure::Routine => return self.contacts.handle_closed(peer, None, now),
            Closure::Refused(error) | Closure::Broken(error) => error,
            Closure::Fatal(error) => {
                self.fail(error.clone(), now);
                error
            }
        };
        self.contacts.handle_closed(peer, Some(error), now);
        if !peer.is_general() {
            self.doubt_coordinator(peer, now);
        }
    }

    pub(super) fn doubt_coordinator(&mut self, peer: Peer, now: Instant) {
        self.locator.iter_mut().for_each(|locator| locator.doubt(peer, now));
    }

    pub(super) fn check_coordinator(&mut self, now: Instant) {
        let is_needed = self.committer.has_work() || self.router.peers().any(|peer| peer == Peer::Offsets);
        let is_slow = self.coordinator_busy.is_some_and(|since| now >= since + SECOND_OPINION);
        if is_needed && (is_slow || !self.contacts.is_up(Peer::Offsets)) {
            self.locator.iter_mut().for_each(|locator| locator.check_later(now));
        }
    }
}
