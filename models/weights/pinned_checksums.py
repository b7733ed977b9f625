"""The SHA-256 of each file that is downloaded, at the revisions that `hub` pins."""

CHECKSUMS_BY_REPOSITORY = {
    "facebook/sam2.1-hiera-tiny": {
        "config.json": "860aff9751b139d83a4ad7df1e5535416fded533e0ead02625edbefcb9953cce",
        "model.safetensors": "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
        "preprocessor_config.json": (
            "6ebf229ee259368ce4a8d4f2fe893a72b053023710853e257253939e601f583d"
        ),
        "processor_config.json": "f8a68e865cfad115c1c2763f3d93eca7b1c622da06da2a9273eb437fb2389b6d",
        "video_preprocessor_config.json": (
            "9fccfe5f464ec38c2f236d0e6a68e95511c80c22132fc2fa4b9f7b65f24fad95"
        ),
    },
    "facebook/sam2.1-hiera-small": {
        "config.json": "97ff9f65b76d107acda4247885f0a5555d0048850ae3c5f97183df289aaecde9",
        "model.safetensors": "0a4067b11ce1e23d5229203f11c718a823060d15a4b23fa2372a7d4b77cbbc60",
        "preprocessor_config.json": (
            "6ebf229ee259368ce4a8d4f2fe893a72b053023710853e257253939e601f583d"
        ),
        "processor_config.json": "f8a68e865cfad115c1c2763f3d93eca7b1c622da06da2a9273eb437fb2389b6d",
        "video_preprocessor_config.json": (
            "9fccfe5f464ec38c2f236d0e6a68e95511c80c22132fc2fa4b9f7b65f24fad95"
        ),
    },
    "facebook/sam2.1-hiera-base-plus": {
        "config.json": "8e24a93b6a40d4dad86eaec383ce7b4044f37ec6360136460f5ff2ce55f87390",
        "model.safetensors": "2012733a0de5d03efd1bba550a2847c4551be9ef2e0d497c83074df66189f780",
        "preprocessor_config.json": (
            "6ebf229ee259368ce4a8d4f2fe893a72b053023710853e257253939e601f583d"
        ),
        "processor_config.json": "f8a68e865cfad115c1c2763f3d93eca7b1c622da06da2a9273eb437fb2389b6d",
        "video_preprocessor_config.json": (
            "9fccfe5f464ec38c2f236d0e6a68e95511c80c22132fc2fa4b9f7b65f24fad95"
        ),
    },
    "facebook/sam2.1-hiera-large": {
        "config.json": "00446988cf4d617118d2d347eabe2c46aebed744628facdd540508be30b69ec3",
        "model.safetensors": "dc407dce21301fd94abb395c5099b4f2c455fdc8a8f261ac3d0ea6d4cd197230",
        "preprocessor_config.json": (
            "6ebf229ee259368ce4a8d4f2fe893a72b053023710853e257253939e601f583d"
        ),
        "processor_config.json": "f8a68e865cfad115c1c2763f3d93eca7b1c622da06da2a9273eb437fb2389b6d",
        "video_preprocessor_config.json": (
            "9fccfe5f464ec38c2f236d0e6a68e95511c80c22132fc2fa4b9f7b65f24fad95"
        ),
    },
    "google/owlvit-base-patch32": {
        "config.json": "b5934e0d2933194b8a85f93674e577feaa1a1ba2dc1d143b2d5e5305ff7a9d7c",
        "merges.txt": "9fd691f7c8039210e0fced15865466c65820d09b63988b0174bfe25de299051a",
        "model.safetensors": "4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b",
        "preprocessor_config.json": (
            "2010d320cd2c68a8bb1de69aaa8f89daf173ef17cc22a30e4baf44b2f0e9bb6e"
        ),
        "special_tokens_map.json": (
            "f118ab3a983206e4f32583448de6bd6aae4ee21869135cef1f5848a753cdaab6"
        ),
        "tokenizer_config.json": "da35aceebeda2adf44094a5867940b09379323b9390fa9197b57044e106bfb6e",
        "vocab.json": "e089ad92ba36837a0d31433e555c8f45fe601ab5c221d4f607ded32d9f7a4349",
    },
    "facebook/detr-resnet-50": {
        "config.json": "e7bcf3992363f27717a863f14b193140ad2e41d4338ee012730e58a92cae17e6",
        "model.safetensors": "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
        "preprocessor_config.json": (
            "0673fea2a6d3cf92cdbab3c7426c0ecdf8a4729a2a4d5199033dcd66a2b8759b"
        ),
    },
    "timm/resnet50.a1_in1k": {
        "config.json": "ff00d936f02c3b5f9f80a169d651ed28f9b6dc9cb1fd0464f92da4761caaac50",
        "model.safetensors": "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    },
    "google/siglip-base-patch16-224": {
        "config.json": "cd85b3d28829722820bcb89a2cfbb4160e55fd359249a3044da724166a8d9688",
        "model.safetensors": "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
        "preprocessor_config.json": (
            "d11ccb80f15d358a11bdb070e92e2d889005874b7db15823d5f10d9b2533b14a"
        ),
        "special_tokens_map.json": (
            "2b6a1ff67a27e0df9ac0c7d93250fc0d87431c7b366b3d5669217104f9088a26"
        ),
        "tokenizer.json": "c6e405cb7c670d56636a9402c81023a55bc6c3c53d89cf02b92f5c5005bfe920",
        "tokenizer_config.json": "d6423dae508cc3a129d22ea443841c111832a1a73125b8f25ea8736951698bcb",
    },
}
