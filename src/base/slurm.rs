//! What both the launcher and a rank need to know of Slurm.

/// `SLURM_INTERACTIVE_STEP` in `slurm.h`.
const INTERACTIVE_STEP: &str = "4294967290";

/// Whether this is the shell that `salloc` starts on a site with `use_interactive_step`. It has the variables of a step's
/// task, but stands for the whole allocation, as a batch script does.
pub(crate) fn is_slurm_shell(variable: &dyn Fn(&str) -> Option<String>) -> bool {
    variable("SLURM_STEP_ID").or_else(|| variable("SLURM_STEPID")).is_some_and(|step| step == INTERACTIVE_STEP)
}
