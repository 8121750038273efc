"""The picture of a plan."""

import html
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """What was fused and why. A notebook shows it."""

    html: str = field(repr=False)
    """A page that needs no network and no other file."""

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's.
        style = "width: 100%; height: 640px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'
