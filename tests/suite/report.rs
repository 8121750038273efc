//! `explain --html` and `--dot`.

use ascfuse::{Builder, DType, Graph, GraphError, LoadOptions, Options, Report};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

const HOSTILE: &str = "</script><img src=x onerror=\"document.title='taken'\">\\";

/// Two kernels that a control edge keeps apart, the first with a hostile name.
fn small() -> Report {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [64, 256]).unwrap();
    let exp = b.named(HOSTILE, |b| b.exp(x)).unwrap();
    let first = b.named("negate", |b| b.neg(exp)).unwrap();
    let second = b.named("squash", |b| b.tanh(first)).unwrap();
    b.control_edge(first, second).unwrap();
    b.output("y", second);
    Report::new(&b.finish().unwrap(), &Options::default(), &Default::default()).unwrap()
}

fn embedded(page: &str) -> Value {
    let (_, rest) = page.split_once("type=\"application/json\">").unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn the_page_holds_reasons_bytes_and_pipes_and_keeps_names_as_text() {
    let mut report = small();
    report.simulate(None);
    let page = report.to_html(HOSTILE);
    assert!(!page.contains("<img") && !page.contains("http"));
    let data = embedded(&page);
    assert_eq!(data["plan"]["kernels"][0]["nodes"][0], HOSTILE);
    assert_eq!(data["traffic"][0], serde_json::json!([2 * 65536, 4 * 65536]));
    assert!(data["picture"]["edges"][1]["tensors"][0][1].as_str().unwrap().contains("control edge"));
    assert_eq!(data["timelines"].as_object().unwrap().len(), 2, "{}", data["no_timeline"]);
    assert_eq!(data["times"]["source"], "the simulator");
    let time = |key: &str| data["times"]["kernels"][1][key].as_f64().unwrap();
    assert!(0.0 < time("limit") && time("limit") < time("estimate"), "{}", data["times"]);
}

#[test]
fn a_kernel_with_variants_has_the_pipes_of_the_one_that_runs() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, ["rows", "columns"].map(ascfuse::Expr::symbol)).unwrap();
    let y = b.softmax(x, -1).unwrap();
    b.output("y", y);
    let dims = [("rows".to_owned(), 4), ("columns".to_owned(), 20)].into();
    let mut report = Report::new(&b.finish().unwrap(), &Options::default(), &dims).unwrap();
    assert!(report.plan().kernels[0].variants.len() > 1);
    report.simulate(None);
    assert_eq!(embedded(&report.to_html("softmax"))["timelines"].as_object().unwrap().len(), 1);
}

#[test]
fn dot_has_a_cluster_for_each_kernel() {
    let dot = small().to_dot();
    assert_eq!(dot.matches("subgraph cluster").count(), 2);
    assert!(dot.contains(r#"onerror=\"document.title='taken'\">\\"];"#) && dot.contains("control edge"), "{dot}");
}

fn bert() -> Report {
    let mut options = LoadOptions::default();
    options.dims = [("batch".to_owned(), 2), ("sequence".to_owned(), 16)].into();
    let graph = Graph::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/models/bert.onnx"), &options);
    Report::new(&graph.unwrap(), &Options::default(), &Default::default()).unwrap()
}

#[test]
fn no_two_groups_of_a_whole_model_overlap() {
    let data = embedded(&bert().to_html("bert"));
    let shapes = data["picture"]["shapes"].as_array().unwrap();
    let frames: Vec<[f64; 4]> = shapes.iter().map(|it| serde_json::from_value(it["frame"].clone()).unwrap()).collect();
    assert!(frames.len() > 20);
    for (at, a) in frames.iter().enumerate() {
        let overlaps =
            |b: &[f64; 4]| (0..2).all(|axis| a[axis] < b[axis] + b[axis + 2] && b[axis] < a[axis] + a[axis + 2]);
        assert!(!frames[..at].iter().any(overlaps), "{}", shapes[at]["label"]);
    }
}

/// Layers of attention that each read a cache of keys and values, and give it back longer.
fn decoder(layers: usize) -> Result<Report, GraphError> {
    let mut b = Builder::new();
    let mut x = b.input("x", DType::F32, [1, 64])?;
    let weight = b.input("weight", DType::F32, [64, 64])?;
    for layer in 0..layers {
        let mut caches = Vec::new();
        for part in ["keys", "values"] {
            let past = b.input(&format!("past.{layer}.{part}"), DType::F32, [31, 64])?;
            let fresh = b.matmul(x, weight)?;
            let present = b.concat(&[past, fresh], 0)?;
            b.output(&format!("present.{layer}.{part}"), present);
            caches.push(present);
        }
        let keys = b.transpose(caches[0], &[1, 0])?;
        let scores = b.matmul(x, keys)?;
        let attention = b.softmax(scores, -1)?;
        x = b.matmul(attention, caches[1])?;
    }
    b.output("y", x);
    Ok(Report::new(&b.finish()?, &Options::new(ascfuse::Target::Ascend910b), &Default::default()).unwrap())
}

#[test]
fn repeated_layers_and_their_caches_are_drawn_once() {
    let picture = |layers| embedded(&decoder(layers).unwrap().to_html("decoder"))["picture"].take();
    let count = |picture: &Value, list: &str| picture[list].as_array().unwrap().len();
    let shallow = picture(5);
    let deep = picture(30);
    assert_eq!(count(&deep, "shapes"), count(&shallow, "shapes"));
    assert_eq!(count(&deep, "edges"), count(&shallow, "edges"));
    assert!(deep["layers"][0]["count"].as_u64().unwrap() >= 29, "{}", deep["layers"]);
    let last = deep["folded"].as_array().unwrap().iter().find(|it| it["label"] == "past.28.values").unwrap();
    let stand_in = deep["shapes"][last["stand_in"].as_u64().unwrap() as usize]["label"].as_str().unwrap();
    assert!(stand_in.starts_with("past.") && stand_in.ends_with(".values"), "{stand_in}");
}

/// Opens the page in headless Chromium with `script` appended, and gives what that script returns.
fn in_browser(page: &str, script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    let driver = format!(
        "<script>try {{ document.title = (() => {{ {script} }})(); }} catch (error) {{ document.title = error; }}</script>"
    );
    std::fs::write(&path, page.replace("</body>", &format!("{driver}</body>"))).unwrap();
    let mut browser = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".to_owned()));
    browser.args(["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking"]);
    browser.args([
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1400,900",
        "--dump-dom",
    ]);
    let output =
        browser.arg(format!("--user-data-dir={}", folder.path().display())).arg(&path).output().expect("chromium runs");
    let dom = String::from_utf8_lossy(&output.stdout);
    dom.split(['<', '>']).skip_while(|&tag| tag != "title").nth(1).unwrap_or_default().to_owned()
}

#[test]
#[ignore = "needs Chromium"]
fn works_in_a_browser() {
    let mut report = bert();
    report.simulate(None);
    assert_eq!(in_browser(&report.to_html("bert"), include_str!("report_in_browser.js")), "every step works");
    let find_folded = "byId('search').value = 'past.7.keys'; showList(); byId('list').querySelector('button').click();
        return document.querySelector('#panel h2').textContent + ' ' + document.querySelectorAll('.layer').length";
    assert_eq!(in_browser(&decoder(12).unwrap().to_html("decoder"), find_folded), "past.7.keys 1");
    let hostile = "select(picture.shapes[1]);
        return document.images.length + ' ' + document.querySelector('#panel p').textContent.startsWith('<' + '/script>')";
    assert_eq!(in_browser(&small().to_html("small"), hostile), "0 true");
}
