"""A legend as a style for QGIS."""

from xml.etree.ElementTree import Element, SubElement, tostring

from torchrs.raster.legend import Legend, colour_bytes, xml_text


def categorised_fill(legend: Legend, field: str) -> str:
    """QML that fills polygons with the colour of the code in a field. Every class of the legend needs a colour."""
    root = Element("qgis", version="3.22.0", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    categories = SubElement(renderer, "categories")
    symbols = SubElement(renderer, "symbols")
    for number, (code, colour) in enumerate(zip(legend.codes, legend.colours, strict=True)):
        label = xml_text(legend.title(code))
        SubElement(categories, "category", value=str(code), label=label, symbol=str(number), render="true")
        symbol = SubElement(symbols, "symbol", name=str(number), type="fill", alpha="1")
        layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
        options = SubElement(layer, "Option", type="Map")
        red, green, blue = colour_bytes(colour)
        rgba = f"{red},{green},{blue},255"
        # A hairline of the same colour hides the pale seams that antialiasing leaves between neighbours.
        settings = {"color": rgba, "style": "solid", "outline_color": rgba, "outline_width": "0"}
        for name, value in settings.items():
            SubElement(options, "Option", type="QString", name=name, value=value)
    return tostring(root, "unicode")
