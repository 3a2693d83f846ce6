//! Checks all that publishing depends on, and says what to do about each fault.

use anyhow::{Result, ensure};
use l1w_engine::model::Reason;
use l1w_engine::{Engine, LaneState, Network};
use l1w_runtime::{Configured, Family, NetworkSettings};
use serde_json::json;

use crate::output::Output;

/// A lane that cannot pay for so many empty transactions cannot send a batch of any size.
const LEAST_TRANSACTIONS: u128 = 5;

type Verdict = Result<String, String>;

pub async fn run(
    Configured { settings, engine, .. }: &Configured,
    output: &mut Output,
) -> Result<()> {
    let mut checks = vec![("API keys".to_owned(), keys(engine).await)];
    for (settings, network) in settings.networks.iter().zip(engine.networks()) {
        checks.extend(nodes(settings).await);
        checks.extend(lanes(engine, network).await);
    }
    if settings.networks.is_empty() {
        checks.push(("settings".into(), Err("they name no network".into())));
    }
    for (subject, verdict) in &checks {
        let (Ok(detail) | Err(detail)) = verdict;
        let text = format!("{} {subject}: {detail}", if verdict.is_ok() { "ok  " } else { "FAIL" });
        output
            .result(&json!({"subject": subject, "ok": verdict.is_ok(), "detail": detail}), text)?;
    }
    output.flush()?;
    let faults = checks.iter().filter(|(_, verdict)| verdict.is_err()).count();
    ensure!(faults == 0, "{faults} of {} checks failed", checks.len());
    Ok(())
}

async fn keys(engine: &Engine) -> Verdict {
    let keys = engine.tenants.api_keys().await.map_err(|error| error.to_string())?;
    match keys.iter().filter(|key| !key.revoked).count() {
        0 => Err("none, so the API lets nobody in; run `l1w key create`".into()),
        count => Ok(format!("{count} in use")),
    }
}

async fn nodes(network: &NetworkSettings) -> Vec<(String, Verdict)> {
    let checks = Family::of(network.chain_id).check(&network.rpc_urls).await;
    let verdict = |(chain_id, head)| match chain_id == network.chain_id {
        true => Ok(format!("chain {chain_id}, block {head}")),
        false => Err(format!("it serves chain {chain_id}, not {}", network.chain_id)),
    };
    checks
        .into_iter()
        .map(|check| {
            (format!("{} node {}", network.name, check.name), check.answer.and_then(verdict))
        })
        .collect()
}

async fn lanes(engine: &Engine, network: &Network) -> Vec<(String, Verdict)> {
    let ids = match network.lane_ids().await {
        Ok(ids) => ids,
        Err(error) => return vec![(format!("{} keys", network.name), Err(error.to_string()))],
    };
    let history =
        async { engine.check_chain(network).await.and(engine.check_nothing_is_stranded().await) };
    let history =
        history.await.map(|()| "they match the chain".into()).map_err(|error| error.to_string());
    let mut checks = vec![(format!("{} tables", network.name), history)];
    for id in ids {
        let state = engine.lane_state(network, &id.sender).await.map_err(|error| error.to_string());
        checks.push((
            format!("{} lane {}", network.name, id.sender),
            state.and_then(|state| lane(state, Family::of(network.chain_id))),
        ));
    }
    checks
}

fn lane(lane: LaneState, family: Family) -> Verdict {
    let [balance, left, budget] = [lane.balance, lane.budget_left, lane.caps.daily_budget]
        .map(|amount| family.format_amount(amount));
    let [fee, cap] = [lane.base_fee, lane.caps.fee_cap].map(|price| family.format_price(price));
    let least = lane.least_cost.saturating_mul(LEAST_TRANSACTIONS);
    let when = if family == Family::Ethereum {
        ""
    } else {
        ". Coins count once final; for older ones than the lane, run `l1w lane rescan`"
    };
    match lane {
        LaneState { needs_recovery: true, .. } => Err("paused; run `l1w lane recover`".into()),
        LaneState { draining: true, .. } => Ok(format!("draining, with {balance}")),
        _ if lane.balance < least => Err(format!(
            "it holds {balance}; fund {}, which may spend {budget} a day{when}",
            lane.sender
        )),
        LaneState { paused: true, .. } => Err("paused; run `l1w network resume`".into()),
        _ if lane.base_fee >= lane.caps.fee_cap => {
            Err(format!("the base fee of {fee} is past its cap of {cap}"))
        }
        _ if lane.budget_left < least => Err(format!("its budget of {budget} is spent for today")),
        LaneState { can_call_itself: false, .. } => Err(format!(
            "refused_by_nodes: nodes will not run a transaction from {} to itself; if the address is delegated to code (EIP-7702), clear that or use another key",
            lane.sender
        )),
        LaneState { blocked: Some(Reason::RefusedByNodes), .. } => Err(
            "refused_by_nodes: healthy nodes will not take or mine its transactions, however small they are cut; raise the nodes' limits on a transaction's size and fee, or list another node. RefusedByNodes in the runbook has the other causes".into(),
        ),
        LaneState { blocked: Some(Reason::BudgetSpent), .. } => Err(format!(
            "budget_spent: jobs wait that cost more than the {left} left of today's {budget}; see `l1w network caps`"
        )),
        LaneState { blocked: Some(Reason::FeeAboveCap), .. } => Err(format!(
            "fee_above_cap: a transaction is stuck, and its cap of {cap} allows no higher fee; see `l1w network caps`"
        )),
        LaneState { blocked: Some(Reason::InsufficientFunds), .. } => Err(format!(
            "insufficient_funds: jobs wait that cost more than the {balance} it holds; fund {}{when}",
            lane.sender
        )),
        _ => Ok(format!("it holds {balance}, and may spend {left} more today")),
    }
}
