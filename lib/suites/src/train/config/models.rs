//! The recipes of a config: by layout, model and GPU in the older files, and as a sweep in the newer.

use anyhow::{Context, Result, bail, ensure};
use cvs_judge::Better;
use cvs_model::config::{ConfigFile, Member, Object, Schema, Section, value};
use cvs_model::training::Framework::{self, Jax, Megatron};
use itertools::Itertools;

use super::keys::{Config, Ignored, UNFILLED};
use crate::train::figures;
use crate::train::limits::{self, Bound};
use crate::train::recipe::{self, Recipe};

const MEGATRONS: [(&str, &str); 9] = [
    ("sequence_length", "SEQ_LENGTH"),
    ("micro_batch_size", "MBS"),
    ("batch_size", "BS"),
    ("global_batch_size", "BS"),
    ("tensor_parallelism", "TP"),
    ("pipeline_parallelism", "PP"),
    ("fsdp", "FSDP"),
    ("recompute", "RECOMPUTE"),
    ("model_size", "MODEL_SIZE"),
];
const OF_A_MODEL: [&str; 4] = ["model_name", "precision", "tokenizer_model", "result_dict"];
#[rustfmt::skip]
const DIMENSIONS: [&str; 6] = ["base_emb_dim", "base_num_query_heads", "base_num_kv_heads", "base_num_decoder_layers", "base_mlp_dim", "head_dim"];

/// CVS's files quote numbers and truth values, and MaxText wants them bare.
fn yaml(text: &str) -> Result<String, String> {
    Ok(match text.replace('_', "").parse::<f64>() {
        Ok(number) if number.is_finite() && text.contains(['e', 'E']) => {
            format!("{number:.15e}").replace('e', if number.abs() >= 1.0 { "e+" } else { "e" })
        }
        Ok(number) if number.is_finite() => text.replace('_', ""),
        _ if ["true", "false"].contains(&text.to_lowercase().as_str()) => text.to_lowercase(),
        _ => serde_json::Value::from(text).to_string(),
    })
}

/// The schemas of `model_params`, and of what the recipes read in a group.
pub fn schemas() -> (Schema, Schema) {
    let object = Schema::of::<Object>;
    let limit = |(name, ours, factor): (&'static str, &str, f64)| {
        let bound = if figures::better(ours) == Better::Higher { "least" } else { "most" };
        let own_unit = figures::METRICS.iter().find(|metric| metric.0 == ours).map_or("", |metric| metric.1);
        let unit = if factor == 1.0 { own_unit } else { "ms" };
        (
            name,
            format!(
                "The {bound} `{ours}`{}.",
                if unit.is_empty() { unit.into() } else { format!(" ({unit})") }
            ),
        )
    };
    let limits = object().with_each::<f64>(figures::spellings().map(limit));
    let model = object()
        .with_each::<u32>(MEGATRONS.map(|(key, name)| (key, format!("Sets `{name}` for Megatron's script."))))
        .with_each::<String>([
            ("model_name", "The model, in a file that has only one."),
            ("precision", "Megatron's precision, such as `FP8` or `BF16`."),
            ("tokenizer_model", "The tokenizer that Megatron uses."),
        ])
        .with_each::<Object>([
            ("maxtext_overrides", "More of MaxText's settings."),
            ("xla_flags", "XLA's flags for this model."),
        ])
        .with(["result_dict"], limits.about("Limits on the figures of a run. A limit of 0 is turned off."));
    let (same, names) = (|| Schema::like("model_params"), Schema::of::<Vec<String>>);
    let sweep = object()
        .with(
            ["combinations"],
            same().by_name().about("Each variant by name, with the keys of `model_params` that it changes."),
        )
        .with(["runs"], names().about("The variants to run [default: all]"));
    let own = object()
        .with(
            ["maxtext_config"],
            same().about("MaxText's model and settings, with the keys of `model_params`."),
        )
        .with_each::<Vec<Object>>([(
            "sweeps",
            "Variants of `maxtext_config`, each with a `name` and the keys that it changes.",
        )])
        .with(["enabled_sweep_list"], names().about("Those of `sweeps` to run [default: all]"))
        .with(["sweep"], sweep.about("Variants of Megatron's model."));
    let by_gpu = same().by_name().by_name();
    let model = model
        .with(["single_node"], by_gpu.clone().about("Cases for each node alone: these keys, by model and then by GPU. The GPU `any` stands for all."))
        .with(["multi_node"], by_gpu.about("Cases for all nodes together, laid out as `single_node` is."));
    (model.about("The models to train, which take the place of the built-in cases. Any other key of a JAX model goes to MaxText."), own)
}

/// One of a sweep's, with its name.
type Variant<'a> = (String, Section<'a>);

struct Loader<'a> {
    framework: Option<Framework>,
    file: &'a ConfigFile,
    config: &'a Config,
    ignored: &'a mut Ignored,
}

impl Loader<'_> {
    fn fill(&mut self, recipe: &mut Recipe, section: &Section) -> Result<()> {
        for member in section.members() {
            let key = member.key().to_lowercase();
            let variable = MEGATRONS.iter().find(|(theirs, _)| *theirs == key).map(|(_, name)| *name);
            let mut set = |name: &str, value: String| _ = recipe.settings.insert(name.into(), value);
            match (recipe.framework, key.as_str()) {
                _ if member.is_unfilled() => self.ignored.add(&member, UNFILLED),
                (_, "name" | "model_name" | "base_config") => {}
                (_, "result_dict") => self.results(recipe, &member)?,
                (Megatron, "precision") => {
                    recipe.settings.retain(|name, _| !name.starts_with("TE_"));
                    recipe.settings.extend(member.get(recipe::precision)?);
                }
                (Megatron, "tokenizer_model") => set("TOKENIZER_MODEL", member.get(value::text)?),
                (Megatron, _) => match variable {
                    Some(name) => set(name, member.get(value::count)?.to_string()),
                    None => {
                        return Err(member.unknown(&[&MEGATRONS.map(|key| key.0)[..], &OF_A_MODEL].concat()));
                    }
                },
                (Jax, "hf_access_token") => self.ignored.add(&member, "the data is synthetic"),
                (Jax, "maxtext_overrides") => self.fill(recipe, &member.section()?)?,
                (Jax, "xla_flags") => {
                    for flag in member.section()?.members() {
                        set(&format!("--{}", flag.key()), flag.get(value::text)?);
                    }
                }
                (Jax, _) if variable.is_some() || key == "precision" || key == "tokenizer_model" => {
                    self.ignored.add(&member, "they are Megatron's")
                }
                (Jax, _) if DIMENSIONS.contains(&key.as_str()) && recipe.model != "default" => {
                    self.ignored.add(&member, "MaxText takes them from the model's name")
                }
                (Jax, _) if member.is_list() => set(&key, format!("[{}]", member.list(yaml)?.join(", "))),
                (Jax, _) => set(&key, member.get(yaml)?),
            }
        }
        Ok(())
    }

    fn results(&mut self, recipe: &mut Recipe, member: &Member) -> Result<()> {
        for entry in member.section()?.members() {
            match entry.is_unfilled() {
                true => self.ignored.add(&entry, UNFILLED),
                false => recipe.limits.bounds.extend(limits::of_result(&entry)?),
            }
        }
        Ok(())
    }

    /// `single_node` or `multi_node`, then the model, then the GPU.
    fn by_layout(&mut self, layout: &Member) -> Result<Vec<Recipe>> {
        let (mut recipes, is_distributed) = (Vec::new(), layout.key().eq_ignore_ascii_case("multi_node"));
        for model in layout.section()?.members() {
            // CVS spells Megatron's models with underscores only.
            let by_name =
                if model.key().contains('_') && !model.key().contains('-') { Megatron } else { Jax };
            for gpu in model.section()?.members() {
                let mut recipe = Recipe::new(self.framework.unwrap_or(by_name), model.key(), is_distributed);
                recipe.limits.gpu = Some(gpu.key().to_uppercase()).filter(|gpu| gpu != "ANY");
                self.fill(&mut recipe, &gpu.section()?)?;
                recipes.push(recipe);
            }
        }
        Ok(recipes)
    }

    fn base(&mut self, framework: Framework, mut section: Section) -> Result<Recipe> {
        let is_named_so = self.config.framework.as_deref() == Some("megatron_distributed");
        let is_distributed = self.config.distributed.unwrap_or(is_named_so);
        let mut recipe = Recipe::new(framework, &section.require("model_name", value::text)?, is_distributed);
        recipe.limits.gpu = self.config.gpu_arch.as_ref().map(|gpu| gpu.to_uppercase());
        self.fill(&mut recipe, &section)?;
        Ok(recipe)
    }

    /// The `chosen` of the named `variants`, or all of them if none is.
    fn swept(&mut self, base: Recipe, mut variants: Vec<Variant>, chosen: &[String]) -> Result<Vec<Recipe>> {
        if let Some(lost) = chosen.iter().find(|&name| variants.iter().all(|(known, _)| known != name)) {
            let file = self.file.name();
            bail!(
                "{file}: the sweep selects \"{lost}\", and has no such variant; add it, or correct the name"
            );
        }
        let mut recipes = Vec::from_iter(variants.is_empty().then(|| base.clone()));
        variants.retain(|(name, _)| chosen.is_empty() || chosen.contains(name));
        for (name, mut section) in variants {
            let mut recipe = Recipe { variant: name, ..base.clone() };
            self.fill(&mut recipe, &section)?;
            let batches = recipe.settings.get("MBS").zip(recipe.settings.get("BS"));
            // That is how a threshold file names it.
            if let Some(((micro, global), precision)) = batches.zip(section.get("precision", value::text)?) {
                recipe.variant = format!("MBS={micro},GBS={global},PRECISION={precision}");
            }
            recipes.push(recipe);
        }
        Ok(recipes)
    }

    fn as_written(&mut self) -> Result<Vec<Recipe>> {
        let (file, mut top) = (self.file.name(), self.file.top());
        if let Some(mut training) = top.section("training")? {
            let missing = || format!("{file}: training.maxtext_config is missing; add it");
            let base = self.base(Jax, training.section("maxtext_config")?.with_context(missing)?)?;
            let sweeps = training.sections("sweeps")?.into_iter();
            let named = sweeps.map(|mut sweep| anyhow::Ok((sweep.require("name", value::text)?, sweep)));
            let chosen = training.list("enabled_sweep_list", value::text)?.unwrap_or_default();
            return self.swept(base, named.try_collect()?, &chosen);
        }
        let Some(models) = top.section("model_params")? else {
            let is_asked = |recipe: &Recipe| self.framework.is_none_or(|asked| asked == recipe.framework);
            return Ok(recipe::built_in().into_iter().filter(is_asked).collect());
        };
        if models.members().any(|member| member.key().eq_ignore_ascii_case("model_name")) {
            let base = self.base(Megatron, models)?;
            let Some(mut sweep) = top.section("sweep")? else { return Ok(vec![base]) };
            let combinations = sweep.section("combinations")?;
            let members = combinations.iter().flat_map(Section::members);
            let named = members.map(|member| anyhow::Ok((member.key().to_owned(), member.section()?)));
            let chosen = sweep.list("runs", value::text)?.unwrap_or_default();
            return self.swept(base, named.try_collect()?, &chosen);
        }
        let mut recipes = Vec::new();
        for layout in models.members() {
            match layout.key().to_lowercase().as_str() {
                "single_node" | "multi_node" => recipes.extend(self.by_layout(&layout)?),
                _ if layout.is_section() => {
                    return Err(layout.error("is not single_node or multi_node; write one of those"));
                }
                _ => return Err(layout.unknown(&["single_node", "multi_node", "model_name"])),
            }
        }
        ensure!(!recipes.is_empty(), "{file}: model_params has no model; add one, or remove the key");
        Ok(recipes)
    }
}

pub fn recipes(file: &ConfigFile, config: &Config, ignored: &mut Ignored) -> Result<Vec<Recipe>> {
    let framework =
        config.framework.as_ref().map(|name| if name.starts_with("jax") { Jax } else { Megatron });
    let mut recipes = Loader { framework, file, config, ignored }.as_written()?;
    let ignores_thresholds = config.enforce_thresholds == Some(false);
    let thresholds =
        config.threshold_json.as_ref().filter(|_| !ignores_thresholds).map(|name| file.beside(name));
    let thresholds = thresholds.transpose().with_context(|| format!("{}: threshold_json", file.name()))?;
    for recipe in &mut recipes {
        let (name, limits) = (recipe.name(), &mut recipe.limits);
        if let Some(thresholds) = &thresholds {
            let (file, variant) = (thresholds.name(), &recipe.variant);
            let missing =
                || format!("{file} has no \"{variant}\"; add it, or set enforce_thresholds to false");
            let own = thresholds.top().members().find(|member| member.key().eq_ignore_ascii_case(variant));
            let own = own.with_context(missing)?.section()?;
            limits.bounds =
                own.members().map(|entry| limits::of_threshold(&entry)).flatten_ok().try_collect()?;
        } else if ignores_thresholds {
            limits.bounds.clear();
        }
        let slope = config.max_slope.filter(|_| config.enforce != Some(false));
        limits.bounds.extend(slope.map(|most| Bound::new("loss_slope", false, most)));
        limits.step_tolerance = config.step_tolerance;
        let tokens = config.tokens_per_sec_total.filter(|tokens| *tokens > 0.0);
        limits.tokens_per_node = tokens.map(|tokens| tokens / config.num_nodes.unwrap_or(1.0));
        let nodes = config.nnodes.map(|nodes| format!("{nodes} nodes"));
        let nodes = if recipe.is_distributed { nodes } else { Some("1 node".into()) };
        let source = thresholds.as_ref().unwrap_or(file).name().rsplit('/').next().map(String::from);
        limits.source =
            [source, limits.gpu.clone(), config.nic_type.clone(), nodes].iter().flatten().join(", ");
        if let Some(reason) = limits.drop_contradiction(&recipe.model) {
            file.warn(&format!("for {name}, {reason}"));
        }
        if recipe.framework == Jax {
            recipe.settings = config.settings.clone().into_iter().chain(recipe.settings.clone()).collect();
        }
    }
    thresholds.iter().flat_map(ConfigFile::warnings).unique().for_each(|warning| file.warn(&warning));
    recipes.sort_by_key(|recipe| recipe.is_distributed);
    Ok(recipes)
}
