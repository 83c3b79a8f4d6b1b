"""The visible symptoms of each class, as the page and the HTTP API show them to growers."""

SYMPTOMS = {
    "healthy": "An even green, with no spots, yellow patches or mould on either side. "
    "Check the lower leaves too: most diseases start there.",
    "early_blight": "Brown spots with rings like a target, often in a yellow halo, "
    "on the older, lower leaves first.",
    "late_blight": "Large, water-soaked, grey-green to brown patches, with white growth underneath "
    "in damp weather. It spreads within days, so get advice today.",
    "leaf_mold": "Pale yellow patches with no sharp edge on top, and olive to purple velvet "
    "beneath them. It is common in humid greenhouses.",
    "septoria_leaf_spot": "Many small round spots with dark edges and grey centres, "
    "often with tiny black dots inside.",
    "bacterial_spot": "Small, dark, greasy-looking spots, often angular and ringed with yellow, "
    "with no black dots inside. The centres may fall out, and fruit gets raised scabs.",
    "yellow_leaf_curl": "Small young leaves that cup upwards, with yellow edges, on a stunted "
    "plant that drops its flowers. Look underneath for whiteflies, which spread it.",
    "spider_mites": "Fine pale specks that merge into yellow or bronze. With a hand lens, look "
    "underneath for moving dots and fine webbing. It is worst in hot, dry weather.",
    "mosaic_virus": "A mottle of light and dark green, on leaves that may be puckered or narrow. "
    "It spreads on hands and tools, and only a test can tell which virus it is.",
    "powdery_mildew": "White, floury patches that rub off, mostly on top of the leaf, "
    "or bright yellow blotches with a faint powder beneath them.",
    "leaf_miner": "Pale winding trails or papery blotches inside the leaf. Hold it up to the "
    "light to see the larva or its dark droppings.",
}
