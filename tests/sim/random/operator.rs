//! What an operator does while all else goes on.

use std::collections::BTreeSet;
use std::rc::Rc;

use l1w_engine::model::Address;

use super::run::Run;
use crate::bitcoin::script_of;

/// Nothing else pays this key.
const PAYEE: usize = 8;

impl Run {
    /// Pauses, drains, undoes either, or withdraws an amount that no other withdrawal has.
    pub fn operate(self: &Rc<Self>) {
        let (what, lane, amount) =
            (self.pick(..8), self.pick(..self.world.senders.len()), self.next_amount());
        let to = match self.world.setup.is_bitcoin {
            true => bitcoin::Address::from_script(&script_of(PAYEE), bitcoin::Network::Regtest)
                .unwrap()
                .to_string(),
            false => alloy_primitives::Address::repeat_byte(PAYEE as u8).to_string(),
        };
        self.invoke(move |_, cli| async move {
            let network = &cli.networks()[0];
            let sender = &network.lane_ids().await.unwrap()[lane].sender;
            match what {
                0..=2 => drop(cli.set_paused(network, what == 0).await),
                3..=5 => drop(cli.set_draining(network, sender, what == 3).await),
                _ => {
                    cli.set_paused(network, true).await.ok();
                    cli.withdraw(network, sender, &Address(to), Some(amount)).await.ok();
                    cli.set_paused(network, false).await.ok();
                }
            }
        });
    }

    pub async fn undo_operations(&self) {
        let (cli, network) = (&self.world.auditor, &self.world.auditor.networks()[0]);
        cli.set_paused(network, false).await.unwrap();
        for lane in network.lane_ids().await.unwrap() {
            cli.set_draining(network, &lane.sender, false).await.unwrap();
        }
    }

    pub fn check_withdrawals(&self) {
        let state = self.world.lock();
        let on_ethereum = state.chain.mined().map(|(_, tx)| tx.body.value.to::<u64>());
        let outputs = state.bitcoin.mined().flat_map(|tx| &tx.body.output);
        let on_bitcoin = outputs.filter(|output| output.script_pubkey == script_of(PAYEE));
        let paid = on_ethereum.chain(on_bitcoin.map(|output| output.value.to_sat()));
        let paid: Vec<_> = paid.filter(|amount| *amount > 0).collect();
        assert_eq!(paid.len(), BTreeSet::from_iter(&paid).len(), "a withdrawal was paid twice");
    }
}
