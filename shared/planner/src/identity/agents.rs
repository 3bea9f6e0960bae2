//! Binding Consul's agents to a member.

use jiff::Timestamp;

use super::host;
use crate::{
    Agent, Member,
    pass::{Pass, Step},
};

/// Binds the agents that are named after the member's instance, and returns them with those bound earlier.
pub fn bind_by_id<'a>(pass: &Pass<'a>, member: &mut Member, as_of: Timestamp) -> Step<Vec<&'a Agent>> {
    let Some(all) = pass.agents(as_of)? else { return Ok(Vec::new()) };
    member.agents.extend(all.on(&member.instance).iter().cloned());
    let names_no_other = |agent: &&Agent| agent.name.parse().ok().is_none_or(|instance| member.instance == instance);
    Ok(member.agents.iter().filter_map(|id| all.get(id)).filter(names_no_other).collect())
}

/// Binds the member's agent by any means. Returns true if it has a live one, or if the cluster has no Consul.
pub fn bind_live(pass: &Pass<'_>, member: &mut Member, as_of: Timestamp) -> Step<bool> {
    let Some(all) = pass.agents(as_of)? else { return Ok(true) };
    if bind_by_id(pass, member, as_of)?.iter().any(|agent| agent.alive) {
        return Ok(true);
    }
    if !all.any_anonymous() {
        return Ok(false);
    }
    let host = host::record(pass, member)?;
    let found = all.found_at(&host).find(|agent| agent.alive && !pass.cluster.is_agent_bound(&agent.id));
    let Some(agent) = found else { return Ok(false) };
    if !host::confirm_match(pass, member, &agent.name, agent.id.as_str())? {
        return Ok(false);
    }
    // The agent must still look alive when a predecessor's would have been found dead.
    pass.agents(host::predecessor_dead_by(member))?;
    member.candidates.remove(agent.id.as_str());
    member.agents.insert(agent.id.clone());
    Ok(true)
}
