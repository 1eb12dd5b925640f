use clap::Args;
use tracing::level_filters::LevelFilter;

use super::go_syntax::BOOLEAN;
use crate::logging::Format;

#[derive(Clone, Debug, Args)]
pub(crate) struct LogFlags {
    /// How much to log: 0 or 1 for warnings, 2 or 3 for events, 4 for each refusal. `RUST_LOG` overrides it [default: 2]
    #[arg(short = 'v', long = "v", value_name = "LEVEL", value_parser = parse_verbosity)]
    verbosity: Option<LevelFilter>,
    /// Overrides -v: error, warn, info, debug, or a number as for -v
    #[arg(long, value_name = "LEVEL", value_parser = parse_level)]
    zap_log_level: Option<LevelFilter>,
    /// The log's format. JSON is an object a line, with `timestamp`, `level`, `message` and the event's fields [default: console]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    zap_encoder: Option<Format>,
    /// If false, JSON is the default format
    #[arg(long, value_name = BOOLEAN, hide = true)]
    zap_devel: Option<bool>,
}

impl LogFlags {
    pub(crate) fn level(&self) -> Option<LevelFilter> {
        self.zap_log_level.or(self.verbosity)
    }

    pub(crate) fn format(&self) -> Format {
        let default = if self.zap_devel == Some(false) { Format::Json } else { Format::Console };
        self.zap_encoder.unwrap_or(default)
    }
}

fn parse_verbosity(text: &str) -> Result<LevelFilter, &'static str> {
    Ok(match text.parse::<u32>().map_err(|_| "expected a number, such as 2")? {
        0 | 1 => LevelFilter::WARN,
        2 | 3 => LevelFilter::INFO,
        4 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    })
}

fn parse_level(text: &str) -> Result<LevelFilter, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "panic" | "error" => Ok(LevelFilter::ERROR),
        "warn" => Ok(LevelFilter::WARN),
        "info" => Ok(LevelFilter::INFO),
        "debug" => Ok(LevelFilter::DEBUG),
        _ => parse_verbosity(text).map_err(|_| "expected error, warn, info, debug or a number"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::tests::parse;

    #[test]
    fn the_more_specific_flag_wins() {
        for (line, level, format) in [
            ("--zap-devel", None, Format::Console),
            ("--zap-devel=false -v=0", Some(LevelFilter::WARN), Format::Json),
            ("--zap-devel=false --zap-encoder=console", None, Format::Console),
            ("--zap-log-level=error -v=5", Some(LevelFilter::ERROR), Format::Console),
            ("--zap-log-level=5 --zap-encoder=JSON", Some(LevelFilter::TRACE), Format::Json),
        ] {
            let log = parse(line).unwrap().log;
            assert_eq!((log.level(), log.format()), (level, format), "{line}");
        }
        assert!(parse("--zap-log-level=loud").is_err());
    }
}
