//! Segments of C clients under `ulimit -v` and `ulimit -f`.

use crate::program::{LAYOUTS, Language, Program};

#[test]
fn the_largest_segment_fits_a_limit_and_a_larger_one_gets_advice_that_a_c_client_can_take() {
    let program = Program::build("limits", Language::C, &[]);
    for limit in ["-v", "-f"] {
        for layout in LAYOUTS {
            program.run(layout, &[limit, "largest"]).expect(0, "passed\n");
        }
        let outcome = program.run(LAYOUTS[0], &[limit, "too-large"]);
        outcome.expect(0, "passed\n").says_once(&format!("ulimit {limit}")).says_once("GASNET_MAX_SEGSIZE");
        assert!(!outcome.errors.contains("FARSIDE_SEGMENT_SIZE"), "{outcome:#?}");
    }
}
