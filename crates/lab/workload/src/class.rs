use std::str::FromStr;

/// Clients that send the same objective and fairness id. Its text is
/// `NAME:SHARE[,objective=X][,priority=N][,tenant=Y][,model=M]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Class {
    /// What reports call it.
    pub name: String,
    /// Its part of the conversations, as a weight among the other classes'.
    pub share: u16,
    /// The objective that its requests name, which gives them their priority.
    pub objective: Option<String>,
    /// The priority of that objective, as a cluster would give it, so that no profile has to.
    pub priority: Option<i32>,
    /// Their fairness id.
    pub tenant: Option<String>,
    /// The model that they ask for. Without one, they ask for each by its share of the pods.
    pub model: Option<String>,
}

impl Class {
    /// The clients of one `model`, under its name.
    pub fn of_model(model: &str, share: u16) -> Self {
        let (name, model) = (model.to_owned(), Some(model.to_owned()));
        Self { name, share, objective: None, priority: None, tenant: None, model }
    }
}

impl FromStr for Class {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',');
        let (name, share) = (parts.next().and_then(|first| first.split_once(':')))
            .ok_or("expected NAME:SHARE[,objective=X][,priority=N][,tenant=Y][,model=M]")?;
        let share = (share.parse().ok().filter(|&share| share > 0))
            .ok_or("the share must be a whole number from 1 to 65535")?;
        let mut class = Self {
            name: word("name", name)?,
            share,
            objective: None,
            priority: None,
            tenant: None,
            model: None,
        };
        let mut priority = None;
        for part in parts {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let slot = match key {
                "objective" => &mut class.objective,
                "priority" => &mut priority,
                "tenant" => &mut class.tenant,
                "model" => &mut class.model,
                _ => {
                    return Err(format!(
                        "expected objective=X, priority=N, tenant=Y or model=M, not {part:?}"
                    ));
                }
            };
            if slot.replace(word(key, value)?).is_some() {
                return Err(format!("the {key} is given twice"));
            }
        }
        if let Some(priority) = priority {
            class.priority =
                Some(priority.parse().map_err(|_| "the priority must be a whole number")?);
            class.objective.get_or_insert_with(|| class.name.clone());
        }
        Ok(class)
    }
}

/// `value`, if it can stand in a header and in a table.
fn word(what: &str, value: &str) -> Result<String, String> {
    let is_word = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic());
    is_word
        .then(|| value.to_owned())
        .ok_or_else(|| format!("the {what} must be one word of printable ASCII"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Generator;

    #[test]
    fn a_class_is_read_or_its_fault_is_named() {
        let class: Class = "a:3,tenant=x=y,objective=batch".parse().unwrap();
        assert_eq!(
            (&*class.name, class.share, class.objective.as_deref(), class.tenant.as_deref()),
            ("a", 3, Some("batch"), Some("x=y"))
        );
        for (text, fault) in [
            ("a", "expected NAME:SHARE"),
            (":1", "the name must"),
            ("a:0", "the share must"),
            ("a:0.5", "the share must"),
            ("a:1,tenant", "the tenant must"),
            ("a:1,objective=x\ny", "the objective must"),
            ("a:1,tenant=x,tenant=y", "the tenant is given twice"),
            ("a:1,priority=high", "the priority must"),
            ("a:1,weight=1", "expected objective=X"),
        ] {
            assert!(text.parse::<Class>().unwrap_err().starts_with(fault), "{text}");
        }
    }

    #[test]
    fn conversations_are_dealt_by_share_and_seed_and_keep_their_class_in_a_split() {
        let classes = ["a:1", "b:3"].map(|text| text.parse::<Class>().unwrap());
        let deal = |seed| Generator::NoReuse.generate(2000, 1).with_classes(classes.to_vec(), seed);
        let workload = deal(1);
        let in_first = (0..2000).filter(|&number| workload.class_of(number) == Some(0)).count();
        assert!((450..550).contains(&in_first), "{in_first}");
        assert!(workload == deal(1) && workload != deal(2));
        let (_, rest) = workload.clone().split(1900);
        assert!((0..100).all(|number| rest.class_of(number) == workload.class_of(1900 + number)));
    }
}
