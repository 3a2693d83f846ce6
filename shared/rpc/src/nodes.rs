//! A network's nodes, in order of preference, and which of them are set aside.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use futures::future::join_all;
use l1w_chain::{Error, Reach, Result};
use tokio::time::Instant;

use crate::{HttpTransport, NodeError, NodeResult, NodeUrl, Rpc, Transport, TransportError};

const FAILURE_PENALTY: Duration = Duration::from_secs(15);
const RATE_LIMIT_PENALTY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const SURVEY_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_UNSURVEYED: Duration = Duration::from_secs(60);
/// A node is far behind when it trails by this many blocks, and by this long.
const LAG_BLOCKS: u64 = 4;
const LAG_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
struct Standing {
    /// It has named the right chain, and no other since.
    verified: bool,
    behind: bool,
    /// Until then, it is tried only after the others.
    failed_until: Option<Instant>,
    /// Until then, it is not tried at all.
    resting_until: Option<Instant>,
    last_problem: Option<String>,
}

/// What one node says about itself.
pub struct NodeCheck {
    pub name: String,
    /// Its chain id and latest block.
    pub answer: Result<(u64, u64), String>,
}

/// The calls of one kind of node.
#[async_trait]
pub trait Dialect: Deref<Target = Rpc> + Send + Sync {
    fn over(rpc: Rpc) -> Self;

    /// Its chain id and latest block.
    async fn introduce(&self, timeout: Duration) -> NodeResult<(u64, u64)>;
}

pub struct Nodes<Node> {
    nodes: Vec<(Node, Mutex<Standing>)>,
    /// None for a reader, which takes the node's word.
    chain_id: Option<u64>,
    block_time: Duration,
    next_survey: tokio::sync::Mutex<Instant>,
}

fn pending(until: Option<Instant>) -> bool {
    until.is_some_and(|until| Instant::now() < until)
}

impl<Node: Dialect> Nodes<Node> {
    pub fn new(
        transports: Vec<Box<dyn Transport>>,
        chain_id: Option<u64>,
        block_time: Duration,
    ) -> Self {
        let standing = Standing { verified: chain_id.is_none(), ..Standing::default() };
        let node = |transport| (Node::over(Rpc(transport)), Mutex::new(standing.clone()));
        let nodes = transports.into_iter().map(node).collect();
        Self { nodes, chain_id, block_time, next_survey: Instant::now().into() }
    }

    fn standing(&self, index: usize) -> MutexGuard<'_, Standing> {
        self.nodes[index].1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn over_http(urls: &[NodeUrl], chain_id: Option<u64>, block_time: Duration) -> Self {
        let transport = |url: &NodeUrl| Box::new(HttpTransport::new(url.clone())) as _;
        Self::new(urls.iter().map(transport).collect(), chain_id, block_time)
    }

    /// For reading, from whatever chain they serve.
    pub fn to_read(urls: &[NodeUrl]) -> Self {
        Self::over_http(urls, None, Duration::ZERO)
    }

    pub async fn chain_id(&self) -> Result<u64> {
        Ok(self.on_any(|node| node.introduce(SURVEY_TIMEOUT)).await?.0)
    }

    pub async fn check(&self) -> Vec<NodeCheck> {
        let check = async |(node, _): &(Node, _)| NodeCheck {
            name: node.0.name(),
            answer: node.introduce(SURVEY_TIMEOUT).await.map_err(|error| error.to_string()),
        };
        join_all(self.nodes.iter().map(check)).await
    }

    /// Every few blocks, asks each node for its chain and head.
    async fn survey(&self) {
        let Some(expected) = self.chain_id else { return };
        let mut next_survey = self.next_survey.lock().await;
        let any_good = (0..self.nodes.len()).any(|index| {
            let standing = self.standing(index);
            standing.verified && !pending(standing.failed_until)
        });
        if any_good && Instant::now() < *next_survey {
            return;
        }
        let asked = (0..self.nodes.len()).filter(|index| {
            let standing = self.standing(*index);
            !(pending(standing.resting_until) || any_good && pending(standing.failed_until))
        });
        let ask = |index: usize| async move {
            (index, self.nodes[index].0.introduce(SURVEY_TIMEOUT).await)
        };
        let answers = join_all(asked.map(ask)).await;

        let heads = answers.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        let best = heads.filter(|(chain_id, _)| *chain_id == expected).map(|(_, head)| *head).max();
        let lag = LAG_BLOCKS.max(LAG_TIME.div_duration_f64(self.block_time) as u64);
        for (index, answer) in answers {
            match answer {
                Ok((chain_id, head)) => {
                    let mut standing = self.standing(index);
                    standing.verified = chain_id == expected;
                    standing.behind = best.is_some_and(|best| head.saturating_add(lag) < best);
                    standing.failed_until = None;
                    standing.last_problem = (!standing.verified)
                        .then(|| format!("it serves chain {chain_id}, not {expected}"));
                }
                Err(error) => self.note_failure(index, &error),
            }
        }
        *next_survey =
            Instant::now() + (self.block_time * 2).clamp(SURVEY_TIMEOUT, LONGEST_UNSURVEYED);
    }

    fn note_failure(&self, index: usize, error: &NodeError) {
        let mut standing = self.standing(index);
        standing.last_problem = Some(error.to_string());
        match error {
            NodeError::Transport(TransportError::RateLimited { retry_after }) => {
                let rest = retry_after.unwrap_or(RATE_LIMIT_PENALTY).min(LONGEST_RETRY_AFTER);
                standing.resting_until = Some(Instant::now() + rest);
            }
            NodeError::Transport(_) => {
                standing.failed_until = Some(Instant::now() + FAILURE_PENALTY)
            }
            NodeError::Refused { .. } | NodeError::Inconsistent(_) => {}
        }
    }

    /// The nodes worth trying, best first, each with whether it is in good standing.
    async fn usable(&self) -> Vec<(bool, usize)> {
        self.survey().await;
        let mut usable: Vec<_> = (0..self.nodes.len())
            .map(|index| (index, self.standing(index).clone()))
            .filter(|(_, standing)| standing.verified && !pending(standing.resting_until))
            .map(|(index, standing)| (!standing.behind && !pending(standing.failed_until), index))
            .collect();
        usable.sort_by_key(|(good, index)| (!good, *index));
        usable
    }

    fn problems(&self) -> Error {
        let problem = |(index, (node, _)): (usize, &(Node, _))| {
            let problem = self.standing(index).last_problem.clone();
            format!("{}: {}", node.0.name(), problem.as_deref().unwrap_or("set aside"))
        };
        Error::Nodes(self.nodes.iter().enumerate().map(problem).collect::<Vec<_>>().join("; "))
    }

    /// Runs all of `task` on one node, moving on to the next if it fails.
    pub async fn on_any<'a, T, F>(&'a self, task: impl Fn(&'a Node) -> F) -> Result<T>
    where
        F: Future<Output = NodeResult<T>>,
    {
        let round = || async {
            for (_, index) in self.usable().await {
                match task(&self.nodes[index].0).await {
                    Ok(value) => return Ok(value),
                    Err(error) => self.note_failure(index, &error),
                }
            }
            Err(self.problems())
        };
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(150));
        round.retry(backoff.with_max_times(3).with_jitter()).await
    }

    /// The answers of all nodes in good standing, which may be none.
    pub async fn on_each<'a, T, F>(&'a self, task: impl Fn(&'a Node) -> F) -> Vec<T>
    where
        F: Future<Output = NodeResult<T>>,
    {
        let good = self.usable().await.into_iter().filter(|(good, _)| *good);
        let answers = good.map(|(_, index)| {
            let answer = task(&self.nodes[index].0);
            async move { answer.await.inspect_err(|error| self.note_failure(index, error)).ok() }
        });
        join_all(answers).await.into_iter().flatten().collect()
    }

    /// The least of the answers of the nodes reached.
    pub async fn best_of<'a, T: Ord, F>(
        &'a self,
        reach: Reach,
        send: impl Fn(&'a Node) -> F,
    ) -> Result<T>
    where
        F: Future<Output = NodeResult<T>>,
    {
        let answers = match reach {
            Reach::EveryNode => self.on_each(&send).await,
            Reach::FirstToAnswer => Vec::new(),
        };
        match answers.into_iter().min() {
            Some(best) => Ok(best),
            None => self.on_any(send).await,
        }
    }

    pub fn has_several(&self) -> bool {
        self.nodes.len() > 1
    }
}
