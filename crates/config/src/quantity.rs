pub(crate) use warmlane_yaml::parse_quantity as parse;
