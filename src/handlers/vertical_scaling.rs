//! `vertical_scaling`: takes the main container's CPU and memory with their requests, and nothing else.

use super::{Input, Result, overruled};
use crate::{compose::Draft, controller::change::Proposal, model::task::VerticalScaling, rollout::Reach};

pub fn decide(input: &Input, body: &VerticalScaling) -> Result {
    let base = input.require_pods()?;
    let definition = input.definition()?;
    let mut draft = input.draft(&definition, Draft::take_resources)?;
    let cpu = definition.service.cpu.map(|cpu| i64::from(cpu.0.get()));
    let memory = definition.service.memory.map(|memory| i64::from(memory.0.get()));
    draft.notes.extend(overruled("CPU", meant(body.container_cpu, cpu), cpu));
    draft.notes.extend(overruled("memory", meant(body.container_memory, memory), memory));

    // With nothing to resize, it must replace no pod, also where people have edited the template.
    let reach = if draft.release.pod == base.pod && !base.is_job() { Reach::Count } else { Reach::Pods };
    if reach == Reach::Pods {
        input.bring_up_to_date(&mut draft.release)?;
    }
    input.change(Proposal::new(draft.release, reach, "resized", draft.notes))
}

/// Publishers write 0 for "no limit", which agrees with SQL's having none.
fn meant(in_body: Option<i64>, in_sql: Option<i64>) -> Option<i64> {
    in_body.filter(|&amount| amount != 0 || in_sql.is_some())
}
