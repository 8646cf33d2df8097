"""The words of the text suite, and of the lab models' vocabulary."""

ANIMALS = tuple(
    """
    cat dog fox owl bear wolf lion tiger horse sheep goat cow pig duck goose hen
    mouse rat rabbit deer whale shark seal crab frog snake turtle eagle hawk crow swan bee
    ant fly moth spider worm fish trout salmon monkey camel elephant donkey bat bull lamb dove
    pigeon turkey chicken dolphin lizard beetle butterfly squirrel otter zebra panda parrot
    snail shrimp eel toad
    """.split()
)
NAMES = tuple(
    """
    Alice Bob Carl David Emma Frank Grace Henry Ian Jack Kate Leo Mary Nick Oscar Paul
    Rose Sam Tom Victor Will Adam Ben Chris Dan Eric Fred George Harry Isaac James Kevin
    Laura Mark Nancy Oliver Peter Rachel Sarah Tim Anna Brian Charles Daniel Edward Helen
    Jane John Joe Jim Lisa Lucy Martin Max Michael Richard Robert Ruth Simon Steve Susan
    Thomas Walter Alex
    """.split()
)
FILLER = "."
WORDS = (FILLER, *ANIMALS, *NAMES)

# Plain prose for the filler of the text suite. It has no animal and no name in it.
PROSE = tuple(
    """
    the road went up the hill and past the old mill where the river turns to the west
    and the light of the morning lay on the fields while a slow wind moved over the water
    """.split()
)
