"""An action head and a family of models, added to etude from outside."""
