//! A picture in Graphviz's language.

use super::picture::{BoxKind, Picture};

pub fn write(picture: &Picture) -> String {
    let mut lines =
        vec!["digraph ascfuse {".to_owned(), "  compound=true; node [shape=box, fontname=monospace];".to_owned()];
    for (id, shape) in picture.shapes.iter().enumerate() {
        let label = quoted(&shape.label);
        match shape.kind {
            BoxKind::Kernel => {
                let colour = shape.code % 12 + 1;
                lines.push(format!("  subgraph cluster{id} {{"));
                lines.push(format!(
                    "    label={label}; style=\"filled,rounded\"; colorscheme=set312; fillcolor={colour};"
                ));
                let nodes = shape.inner.shapes.iter().enumerate();
                lines.extend(nodes.map(|(at, node)| format!("    n{id}_{at} [label={}];", quoted(&node.label))));
                lines.extend(
                    shape.inner.edges.iter().map(|edge| format!("    n{id}_{} -> n{id}_{};", edge.from, edge.to)),
                );
                lines.push("  }".to_owned());
            }
            BoxKind::LibraryCall => lines.push(format!("  n{id}_0 [label={label}, style=dashed];")),
            _ => lines.push(format!("  n{id}_0 [label={label}, shape=oval];")),
        }
    }
    for edge in &picture.edges {
        let names: Vec<&str> = edge.tensors.iter().map(|(name, _)| &**name).collect();
        let reasons: Vec<String> = edge.tensors.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        let mut attributes = format!("label={}, tooltip={}", quoted(&names.join("\n")), quoted(&reasons.join("\n")));
        for (end, id) in [("ltail", edge.from), ("lhead", edge.to)] {
            if picture.shapes[id].kind == BoxKind::Kernel {
                attributes += &format!(", {end}=cluster{id}");
            }
        }
        let last = picture.shapes[edge.from].inner.shapes.len().saturating_sub(1);
        lines.push(format!("  n{}_{last} -> n{}_0 [{attributes}];", edge.from, edge.to));
    }
    lines.join("\n") + "\n}\n"
}

fn quoted(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n");
    format!("\"{}\"", escaped.replace(char::is_control, " "))
}
