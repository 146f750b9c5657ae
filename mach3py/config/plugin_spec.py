"""The keys that go with a plug-in function."""

from pydantic import Field

from mach3py.config.fields import (
    Options,
    Patterns,
    PluginName,
    Spec,
)


class Function(Spec):
    """What goes with a plug-in function, whose arguments are named after columns and parameters."""

    function: PluginName | None = None
    """A plug-in, as file.py:name or package.module:name."""
    options: Options = Field(default_factory=dict)
    """Further keyword arguments of the function, or the arguments of its class."""
    parameters: Patterns | None = None
    """The parameters that the function's `**values` receives; * matches any text."""
