//! The element's properties as command-line flags, found by introspection.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, ArgMatches, Command};
use gst::prelude::*;
use gstyolov8trt::element::detector::Yolov8Trt;

/// Each subcommand takes this one in its own way.
const MODEL: &str = "model";

/// The properties that were given, each with its text.
#[derive(Clone)]
pub struct Properties(Vec<(glib::ParamSpec, String)>);

impl Properties {
    /// A `yolov8trt` element with these properties.
    pub fn detector(&self, name: &str, model: &str) -> Result<Yolov8Trt> {
        let element: Yolov8Trt = glib::Object::builder().property("name", name).property(MODEL, model).build();
        for (spec, text) in &self.0 {
            element.set_property_from_value(spec.name(), &parse(spec, text).map_err(anyhow::Error::msg)?);
        }
        Ok(element)
    }
}

fn specs() -> Vec<glib::ParamSpec> {
    let kind = Yolov8Trt::static_type();
    let class = glib::Class::<glib::Object>::from_type(kind).expect("an element is an object");
    let is_flag = |spec: &&glib::ParamSpec| {
        spec.owner_type() == kind && spec.flags().contains(glib::ParamFlags::WRITABLE) && spec.name() != MODEL
    };
    class.list_properties().iter().filter(is_flag).cloned().collect()
}

fn number<T: FromStr + PartialOrd + Display + ToValue>(text: &str, least: T, most: T) -> Result<glib::Value, String> {
    let number = text.parse().ok().filter(|number: &T| least <= *number && *number <= most);
    number.map(|number| number.to_value()).ok_or_else(|| format!("it must be a number from {least} to {most}"))
}

fn parse(spec: &glib::ParamSpec, text: &str) -> Result<glib::Value, String> {
    macro_rules! within_range {
        ($($kind:ident)*) => {$(
            if let Some(range) = spec.downcast_ref::<glib::$kind>() {
                return number(text, range.minimum(), range.maximum());
            }
        )*};
    }
    within_range!(ParamSpecDouble ParamSpecInt ParamSpecUInt ParamSpecUInt64);
    if spec.is::<glib::ParamSpecString>() {
        return Ok(text.to_value());
    }
    let Some(flags) = spec.downcast_ref::<glib::ParamSpecFlags>() else {
        return glib::Value::deserialize_with_pspec(text, spec).map_err(|_| "it must be true or false".into());
    };
    let class = flags.flags_class();
    let mut nicks = text.split(['+', ',']).filter(|&nick| nick != "none");
    let chosen =
        nicks.try_fold(class.builder(), |chosen, nick| class.value_by_nick(nick).map(|_| chosen.set_by_nick(nick)));
    chosen.and_then(glib::FlagsBuilder::build).ok_or_else(|| {
        let nicks: Vec<_> = class.values().iter().map(glib::FlagsValue::nick).collect();
        format!("it must be none, or some of {}", nicks.join("+"))
    })
}

fn default_text(spec: &glib::ParamSpec) -> Option<String> {
    let value = spec.default_value();
    if let Some((_, choice)) = glib::EnumValue::from_value(value) {
        return Some(choice.nick().into());
    }
    if let Some((_, flags)) = glib::FlagsValue::from_value(value) {
        return Some(flags.iter().map(|flag| flag.nick()).collect::<Vec<_>>().join("+"));
    }
    match (value.get::<Option<String>>(), value.get::<f64>()) {
        (Ok(text), _) => text,
        (_, Ok(number)) => Some(number.to_string()),
        _ => value.serialize().ok().map(Into::into),
    }
}

fn flag(spec: glib::ParamSpec) -> Arg {
    let default = default_text(&spec).map(|text| format!(" [default: {text}]")).unwrap_or_default();
    let flag = Arg::new(spec.name())
        .long(spec.name())
        .value_name("VALUE")
        .allow_negative_numbers(true)
        .help(format!("{}{default}", spec.blurb().unwrap_or_default()))
        .help_heading("Properties of the element");
    if let Some(choices) = spec.downcast_ref::<glib::ParamSpecEnum>() {
        let choice =
            |value: &glib::EnumValue| PossibleValue::new(value.nick().to_owned()).help(value.name().to_owned());
        return flag.value_parser(PossibleValuesParser::new(choices.enum_class().values().iter().map(choice)));
    }
    let is_switch = spec.is::<glib::ParamSpecBoolean>();
    let flag = if is_switch { flag.num_args(0..=1).require_equals(true).default_missing_value("true") } else { flag };
    flag.value_parser(move |text: &str| parse(&spec, text).map(|_| text.to_owned()))
}

impl clap::Args for Properties {
    fn augment_args(command: Command) -> Command {
        command.args(specs().into_iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Properties {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |spec: glib::ParamSpec| matches.get_one::<String>(spec.name()).map(|text| (spec, text.clone()));
        Ok(Self(specs().into_iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|later| self.0.extend(later.0))
    }
}
