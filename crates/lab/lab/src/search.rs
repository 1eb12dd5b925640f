use anyhow::Result;

/// The search ends when it knows the speed to this ratio.
const PRECISION: f64 = 1.03;

/// How many times the first speed is doubled or halved to find a speed that holds and one that does not.
const MAX_DOUBLINGS: u32 = 12;

/// How a search for the highest speed ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Highest {
    /// It holds at this speed, and not 3% above it.
    At(f64),
    /// It still holds at this speed, the highest tried.
    Above(f64),
    /// It holds at no speed tried.
    Nowhere,
}

/// The highest speed at which `holds`, searching out from `first`. It should hold at all lower ones.
pub(crate) fn highest_speed(
    first: f64,
    mut holds: impl FnMut(f64) -> Result<bool>,
) -> Result<Highest> {
    let (mut good, mut bad) = (None, None);
    let mut speed = first;
    for _ in 0..=MAX_DOUBLINGS {
        let held = holds(speed)?;
        *(if held { &mut good } else { &mut bad }) = Some(speed);
        if good.is_some() && bad.is_some() {
            break;
        }
        speed *= if held { 2.0 } else { 0.5 };
    }
    let (Some(mut good), Some(mut bad)) = (good, bad) else {
        return Ok(good.map_or(Highest::Nowhere, Highest::Above));
    };
    while bad / good > PRECISION {
        let middle = (good * bad).sqrt();
        *(if holds(middle)? { &mut good } else { &mut bad }) = middle;
    }
    Ok(Highest::At(good))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_edge_from_either_side() {
        for edge in [0.013, 1.0, 77.0] {
            let Highest::At(found) = highest_speed(1.0, |speed| Ok(speed <= edge)).unwrap() else {
                panic!()
            };
            assert!(found <= edge && found * PRECISION > edge, "{found} for {edge}");
        }
    }

    #[test]
    fn says_when_there_is_no_edge() {
        assert_eq!(highest_speed(1.0, |_| Ok(true)).unwrap(), Highest::Above(4096.0));
        assert_eq!(highest_speed(1.0, |_| Ok(false)).unwrap(), Highest::Nowhere);
    }
}
