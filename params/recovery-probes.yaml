# For recovery_probes. These pairs differ in one word, in their subject, and in everything.
pairs:
  - [The film was a delight., The film was a disaster.]
  - [The soup arrived cold and late., The sequel arrived loud and empty.]
  - [She walked to the station in the rain., Nobody believes that the bridge will hold.]
