//! `vertical_scaling`: takes the main container's CPU and memory with their requests, and nothing else.

use super::{Input, Result, overruled};
use crate::{compose::Draft, controller::change::Proposal, model::task::VerticalScaling};

pub fn decide(input: &Input, body: &VerticalScaling) -> Result {
    let base = input.require_pods()?;
    let definition = input.definition()?;
    let mut draft = input.draft(&definition, Draft::take_resources)?;
    let cpu = definition.service.cpu.map(|cpu| i64::from(cpu.0.get()));
    let memory = definition.service.memory.map(|memory| i64::from(memory.0.get()));
    draft.notes.extend(overruled("CPU", meant(body.container_cpu, cpu), cpu));
    draft.notes.extend(overruled("memory", meant(body.container_memory, memory), memory));

    let reach = input.prepare_edited_pod(base, &mut draft.release)?;
    input.change(Proposal::new(draft.release, reach, "resized", draft.notes))
}

/// Publishers write 0 for "no limit", which agrees with SQL's having none.
fn meant(in_body: Option<i64>, in_sql: Option<i64>) -> Option<i64> {
    in_body.filter(|&amount| amount != 0 || in_sql.is_some())
}
