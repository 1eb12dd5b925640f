use warmlane_config::{Loaded, Problems};
use warmlane_plugin::Host;

use crate::Fleet;
use crate::world::{Executor, VirtualWorld};

/// Loads a profile as a replay would, to see its errors, warnings and plugins without running it.
pub fn inspect(profile_name: &str, profile: &[u8]) -> Result<Loaded, Problems> {
    let world = VirtualWorld::new(0, &[], Fleet::default());
    // Dropping it frees any task that a plugin spawns.
    let _executor = Executor::new(world.clone());
    warmlane_config::load(profile_name, profile, &Host::new(world))
}
