//! What goes wrong with chains and nodes.

use std::time::Duration;

use super::run::Run;
use crate::chain::GWEI;
use crate::node::{NodeState, WrongState};
use crate::world::{ETHER, Faults};

impl Run {
    /// Limits on a transaction's size, which stay when the world heals.
    pub fn limit_sizes(&self) {
        let state = &mut *self.world.lock();
        let (chain, bitcoin) = (&mut state.chain, &mut state.bitcoin);
        match state.random.u8(..16) {
            0 | 1 => (chain.max_tx_bytes, bitcoin.max_vbytes) = (18_000, 5_000),
            2 => (chain.max_tx_bytes, bitcoin.max_vbytes) = (2_000, 1_500),
            3 => (chain.max_mined_bytes, bitcoin.refuses_op_return) = (10_000, true),
            4 => chain.block_gas = 250_000,
            5 => chain.max_tx_fee = Some((ETHER / 500, "a refusal that nobody has seen before")),
            6 => chain.answer_to_blobs = Some(Err("transaction type not supported")),
            7 => chain.answer_to_blobs = Some(Ok(())),
            _ => {}
        }
        chain.blob_fee = [1, GWEI / 16][state.random.usize(..2)];
    }

    pub fn disturb_chain(&self) {
        let lane = self.pick(..self.world.senders.len());
        let (sender, state) = (self.world.senders[lane], &mut *self.world.lock());
        if state.is_bitcoin {
            return state.bitcoin.disturb(lane, &mut state.random);
        }
        let (chain, random) = (&mut state.chain, &mut state.random);
        match random.usize(..14) {
            0 => chain.pool.clear(),
            1..=3 => chain.reorganise(random.usize(1..=2)),
            4 | 5 => chain.send_foreign(sender, b"not a frame".into()),
            6 => chain.nonces_to_burn.push(sender),
            7 => {
                chain.base_fee = [GWEI / 2, GWEI, 3 * GWEI, 9 * GWEI, 60 * GWEI][random.usize(..5)]
            }
            8 => chain.least_tip = [0, GWEI / 8][random.usize(..2)],
            9 => drop(chain.new_balances.insert(sender, [0, ETHER][random.usize(..2)])),
            10 | 11 => {
                chain.blob_fee = [1, GWEI / 16, GWEI / 4, 5 * GWEI, 60 * GWEI][random.usize(..5)]
            }
            // A transaction that was evicted or replaced turns up at a miner after all.
            _ => {
                if let Some(tx) = random.choice(&chain.seen).cloned() {
                    chain.force_into_pool(tx);
                }
            }
        }
    }

    pub fn disturb_node(&self) {
        let state = &mut *self.world.lock();
        let index = state.random.usize(..state.nodes.len());
        let mut node = NodeState::default();
        match state.random.usize(..16) {
            0 => node.down = true,
            1 => node.retry_after = Some(Duration::from_secs(5)),
            2 => {
                (node.frozen, node.frozen_bitcoin) =
                    (Some(state.chain.view.clone()), Some(state.bitcoin.blocks.clone()))
            }
            3 | 4 => node.no_receipts = true,
            5 | 6 => node.stale_receipts = true,
            7 => node.no_past_state = true,
            8 => {
                node.send_error = Some(
                    [
                        "nonce too low",
                        "already known",
                        "gremlins",
                        "txpool is full",
                        "address already reserved",
                    ][state.random.usize(..5)],
                )
            }
            9..=12 => {
                node.wrong_state = state.random.choice(WrongState::ALL);
                node.no_receipts = state.random.bool();
            }
            13 => {
                node.hidden_nonce = state.random.choice(&state.chain.seen).map(|tx| tx.body.nonce)
            }
            14 => node.refuses_estimates = true,
            _ => {}
        }
        state.nodes[index] = node;
    }

    pub fn heal_the_world(&self) {
        let state = &mut *self.world.lock();
        state.faults = Faults::default();
        state.nodes.fill(NodeState::default());
        state.bitcoin.heal(self.world.senders.len());
        (state.chain.base_fee, state.chain.least_tip) = (GWEI, 0);
        state.chain.blob_fee = state.chain.blob_fee.min(GWEI / 16);
        let funded = self.world.senders.iter().map(|sender| (*sender, 100 * ETHER));
        state.chain.new_balances.extend(funded);
    }
}
