"""Makes benches/bert12.onnx: the two-layer BERT export of the tests, with its last layer repeated to twelve.

The copies share that layer's weights, which keeps the file small and changes no kernel.
"""

from pathlib import Path

import onnx

HERE = Path(__file__).parent
LAYER_INPUT, LAYER_OUTPUT = "/model/encoder/layer.0/output/LayerNorm/Add_1_output_0", "last_hidden_state"


def main() -> None:
    model = onnx.load(HERE.parent / "tests" / "data" / "models" / "bert_legacy.onnx")
    nodes = list(model.graph.node)
    layer = [node for node in nodes if "/layer.1/" in node.name]
    own, end = {name for node in layer for name in node.output}, nodes.index(layer[-1]) + 1
    repeated, previous = [], LAYER_INPUT
    for number in range(1, 12):
        names = {name: f"{name}.{number}" for name in own} | {LAYER_INPUT: previous}
        previous = names[LAYER_OUTPUT] = LAYER_OUTPUT if number == 11 else names[LAYER_OUTPUT]
        for node in layer:
            copy = onnx.NodeProto()
            copy.CopyFrom(node)
            copy.name = node.name.replace("/layer.1/", f"/layer.{number}/")
            copy.input[:] = [names.get(name, name) for name in node.input]
            copy.output[:] = [names[name] for name in node.output]
            repeated.append(copy)
    del model.graph.node[:]
    model.graph.node.extend([node for node in nodes[:end] if node not in layer] + repeated + nodes[end:])
    onnx.checker.check_model(model)
    onnx.save(model, HERE / "bert12.onnx")


if __name__ == "__main__":
    main()
