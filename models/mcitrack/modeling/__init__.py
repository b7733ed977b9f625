"""MCITrack's torch modules. Their attributes are named as in the published checkpoints.

In shapes, B is the batch size, C the variant's width, G its grid size, and N a token count.
"""
