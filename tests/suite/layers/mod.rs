//! The crate's layers: who may import whom. docs/architecture.md has the same table.

mod imports;

use std::collections::{BTreeMap, BTreeSet};

use self::imports::ItemPath;

/// The modules of `src/`, from the highest layer to the lowest.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["sink", "format", "admin", "testing"],
    &["runtime"],
    &["conductor", "worker"],
    &["fetch", "produce", "group", "commit"],
    &["client"],
    &["net", "memory", "channel"],
    &["wire", "config", "metrics"],
    &["record", "partition", "error", "limits", "ids", "named", "sync", "varint"],
];

/// Maps each module or file to those that it imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|layer| layer.contains(&module));
    found.unwrap_or_else(|| panic!("`{module}` has no place in LAYERS"))
}

/// Lists each import from one top-level module into another, as the importing file's module and the imported module.
fn imports_between_modules() -> BTreeSet<(ItemPath, String)> {
    let public_names = imports::public_names();
    let mut found = BTreeSet::new();
    for (file, imports) in imports::of_crate() {
        for first in imports.paths.iter().filter_map(|path| path.first()) {
            let imported = public_names.get(first).unwrap_or(first);
            if file.first().is_some_and(|own| own != imported) {
                found.insert((file.clone(), imported.clone()));
            }
        }
    }
    found
}

/// Returns the names along one cycle, with the first repeated at the end.
fn find_cycle(graph: &Graph) -> Option<Vec<&str>> {
    // What remains after the leaves have been removed again and again either lies on a cycle or leads to one.
    let mut remaining: BTreeSet<&str> = graph.keys().map(String::as_str).collect();
    let next =
        |name: &str, among: &BTreeSet<&str>| graph[name].iter().map(String::as_str).find(|it| among.contains(it));
    while let Some(leaf) = remaining.iter().copied().find(|name| next(name, &remaining).is_none()) {
        remaining.remove(leaf);
    }
    let mut path = vec![*remaining.first()?];
    loop {
        let name = next(path[path.len() - 1], &remaining)?;
        let seen_at = path.iter().position(|seen| *seen == name);
        path.push(name);
        if let Some(start) = seen_at {
            return Some(path.split_off(start));
        }
    }
}

#[test]
fn no_module_imports_from_a_higher_layer() {
    let upward = imports_between_modules().into_iter().filter(|(file, imported)| layer(imported) < layer(&file[0]));
    let upward: Vec<_> = upward.map(|(file, imported)| format!("{} imports {imported}", file.join("::"))).collect();
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_modules_import_each_other() {
    let mut graph = Graph::new();
    for (file, imported) in imports_between_modules() {
        graph.entry(file[0].clone()).or_default().insert(imported);
    }
    assert!(graph["cli"].contains("runtime"), "a name from the crate's root counts for its module");
    assert_eq!(find_cycle(&graph), None);
}

#[test]
fn no_files_of_config_import_each_other() {
    let files = imports::of_crate();
    let file_of = |path: &ItemPath| {
        let mut prefixes = (0..=path.len()).rev().map(|length| &path[..length]);
        prefixes.find(|prefix| files.contains_key(*prefix)).unwrap().join("::")
    };
    let mut graph = Graph::new();
    for (module, imports) in files.iter().filter(|(module, _)| module.first().is_some_and(|name| name == "config")) {
        let name = module.join("::");
        let imported = imports.paths.iter().chain(&imports.children).map(file_of).filter(|other| *other != name);
        graph.insert(name.clone(), imported.collect());
    }
    assert!(graph["config::reader"].contains("config::key"));
    assert_eq!(find_cycle(&graph), None);
}

#[test]
fn no_two_types_have_one_name() {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (module, imports) in imports::of_crate() {
        for name in imports.types {
            places.entry(name).or_default().push(module.join("::"));
        }
    }
    assert_eq!(places["Router"], ["conductor::router"]);
    places.retain(|_, files| files.len() > 1);
    // This type has one definition for Linux and one for other systems.
    places.remove("PinnedWorkers");
    assert!(places.is_empty(), "{places:#?}");
}

/// A sink could be copied into a user's crate, together with `format/json.rs`. Only its `keys.rs` uses more, to put its keys in the table.
#[test]
fn a_sink_uses_nothing_private() {
    let public_names = imports::public_names();
    let mut checked = 0;
    for (module, imports) in imports::of_crate() {
        let file = module.join("::");
        if module.first().is_none_or(|name| name != "sink") {
            continue;
        }
        for path in imports.paths {
            let is_own = path[0] == "sink";
            let is_public = public_names.contains_key(&path[0]);
            let declares_keys = file.ends_with("::keys") && path.join("::").starts_with("config::declare::");
            let writes_json = path.join("::").starts_with("format::json");
            assert!(is_own || is_public || declares_keys || writes_json, "{file} uses crate::{}", path.join("::"));
            checked += usize::from(is_public);
        }
    }
    assert!(checked > 10);
}

#[test]
fn a_cycle_is_found_behind_other_imports() {
    let graph = |edges: &[(&str, &str)]| {
        let mut graph = Graph::new();
        for &(from, to) in edges {
            graph.entry(from.into()).or_default().insert(to.into());
        }
        graph
    };
    assert_eq!(find_cycle(&graph(&[("a", "b"), ("a", "c"), ("b", "c")])), None);
    assert_eq!(find_cycle(&graph(&[("a", "b"), ("b", "c"), ("c", "a0"), ("c", "b")])), Some(vec!["b", "c", "b"]));
}
