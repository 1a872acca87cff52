//! Refuses a graph that is too large or too deep.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use prost::Message;

use super::{Graph, Node};
use crate::model::limits;

/// A file with nothing but its graph's nodes, which are empty and so take no memory.
#[derive(Message)]
struct FileOutline {
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphOutline>,
}

#[derive(Message)]
struct GraphOutline {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<()>,
}

fn check_count(nodes: usize) -> Result<()> {
    ensure!(nodes <= limits::NODES, "it has {nodes} nodes, and the limit is {}", limits::NODES);
    Ok(())
}

/// For before a file is decoded, since a decoded node is a hundred times its least size on disk.
pub fn check_outline(file: &[u8]) -> Result<()> {
    check_count(FileOutline::decode(file).ok().and_then(|file| file.graph).map_or(0, |graph| graph.nodes.len()))
}

/// The graph is sorted.
pub fn check_extent(graph: &Graph) -> Result<()> {
    check_count(count(graph))?;
    let depth = depth(graph);
    ensure!(depth <= limits::DEPTH, "its graph is {depth} nodes deep, and the limit is {}", limits::DEPTH);
    Ok(())
}

fn subgraphs(node: &Node) -> impl Iterator<Item = &Graph> {
    node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
}

fn count(graph: &Graph) -> usize {
    graph.nodes.len() + graph.nodes.iter().flat_map(subgraphs).map(count).sum::<usize>()
}

fn depth(graph: &Graph) -> usize {
    let mut depths: HashMap<&str, usize> = HashMap::new();
    for node in &graph.nodes {
        let before = node.reads().iter().filter_map(|name| depths.get(name).copied()).max().unwrap_or(0);
        // Subgraphs need not be sorted, so all their nodes count.
        let own = 1 + subgraphs(node).map(count).sum::<usize>();
        depths.extend(node.outputs.iter().map(|name| (name.as_str(), before + own)));
    }
    depths.into_values().max().unwrap_or(0)
}
